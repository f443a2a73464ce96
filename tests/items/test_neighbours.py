import numpy as np
import torch
from scipy import sparse

from raysys.items import neighbours
from raysys.platform.group import Group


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
