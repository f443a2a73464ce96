import numpy as np
import pytest

from raysys.training.reranking import calibrate


@pytest.mark.parametrize("informative", [True, False])
def test_a_reranker_gets_weight_only_if_it_knows_something(informative):
    random = np.random.default_rng(0)
    scores, hidden, noise = np.sort(random.normal(size=(1500, 40)))[:, ::-1], *random.normal(size=(2, 1500, 40))
    chance = 1 / (1 + np.exp(4.5 - scores - hidden))
    logits = 5 * (hidden if informative else noise) + 3
    calibration, quality = calibrate(scores, logits, (random.random(chance.shape) < chance) * 1.0, [10, 40])
    assert calibration.probabilities(logits).mean() == pytest.approx(chance.mean(), rel=0.1)
    assert 5 * calibration.weight * abs(calibration.slope) == pytest.approx(float(informative), abs=0.2)
    if informative:
        assert (calibration.pool, quality[40] > quality[0] + 0.05) == (40, True)
