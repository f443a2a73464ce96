import numpy as np

from raysys.audience.merge import Audiences
from raysys.config import ColdSettings
from raysys.items.placement import simulate


def test_sampled_users_follow_the_distribution_and_the_text():
    probabilities = np.tile(np.float32([0.5, 0.3, 0.15, 0.05]), (3000, 1))
    audiences, texts = Audiences(None, probabilities, None, None), [str(item) for item in range(3000)]
    drawn = simulate(audiences, texts, ColdSettings(k=2, sampling="sample"))[1]
    np.testing.assert_allclose(np.bincount(drawn[:, 0]) / 3000, probabilities[0], atol=0.03)
    assert (drawn[:, 0] != drawn[:, 1]).all()
    assert (simulate(audiences, texts[::-1], ColdSettings(k=2, sampling="sample"))[1] == drawn[::-1]).all()
    assert (simulate(audiences, texts, ColdSettings(k=2))[1] == [0, 1]).all()
