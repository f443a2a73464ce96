import numpy as np
import torch
from scipy import sparse

from raysys.config import ColdSettings
from raysys.group import Group
from raysys.ranking import neighbours
from raysys.ranking.blend import Examples, fit_blend
from raysys.ranking.placement import simulate
from raysys.search.merge import Audiences


def test_collaborative_neighbours_are_ease_when_none_is_pruned(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK_CELLS", 60)
    monkeypatch.setattr(neighbours, "SYSTEMS", 5)
    likes = (np.random.default_rng(0).random((80, 12)) < 0.4).astype(np.float32)
    found = neighbours.collaborative_neighbours(sparse.csr_array(likes), torch.tensor(likes.sum(0)), Group())

    damping = likes.sum(0) ** -0.25
    scaled = likes * likes.sum(1, keepdims=True).clip(min=1) ** -0.25 * damping
    inverse = np.linalg.inv(scaled.T @ scaled + neighbours.COLLABORATIVE_RIDGE * np.eye(12))
    ease = (np.eye(12) - inverse / inverse.diagonal()) * damping[:, None] / damping
    np.testing.assert_allclose(torch.zeros(12, 12).scatter(1, found.rows, found.weights).T, ease, atol=1e-5)


def test_lexical_neighbours_work_in_any_script_and_skip_the_item_itself():
    texts = ["Zelda Ocarina", "ゼルダの伝説 時のオカリナ", "Zelda Majora", "Forza Horizon"]
    found = neighbours.Lexicon(texts).neighbours([texts[0], "ゼルダの伝説 ムジュラ"], torch.tensor([0, -1]))
    assert found.rows.gather(1, found.weights.argmax(1, keepdim=True)).ravel().tolist() == [2, 1]


def test_the_blend_learns_which_signal_counts_and_each_slates_share():
    torch.manual_seed(0)
    signals = torch.randn(2, 2, 1500, 30)
    logits = torch.cat([2 * signals[0, 0], 2 * signals[1, 1] - 1], 1)
    liked = torch.nn.functional.one_hot(torch.multinomial(logits.softmax(1), 1)[:, 0], 60).bool().split(30, 1)
    blend = fit_blend(
        [Examples(signals[slate], torch.zeros(1500, 30), liked[slate]) for slate in (0, 1)], torch.zeros(2), 0, 600
    )
    scores = torch.cat([blend[slate](signals[slate]) for slate in (0, 1)], 1)
    assert (scores.softmax(1) - logits.softmax(1)).abs().sum(1).mean() < 0.15


def test_sampled_users_follow_the_distribution_and_the_text():
    probabilities = np.tile(np.float32([0.5, 0.3, 0.15, 0.05]), (3000, 1))
    audiences, texts = Audiences(None, probabilities, None, None), [str(item) for item in range(3000)]
    drawn = simulate(audiences, texts, ColdSettings(k=2, sampling="sample"))[1]
    np.testing.assert_allclose(np.bincount(drawn[:, 0]) / 3000, probabilities[0], atol=0.03)
    assert (drawn[:, 0] != drawn[:, 1]).all()
    assert (simulate(audiences, texts[::-1], ColdSettings(k=2, sampling="sample"))[1] == drawn[::-1]).all()
    assert (simulate(audiences, texts, ColdSettings(k=2))[1] == [0, 1]).all()
