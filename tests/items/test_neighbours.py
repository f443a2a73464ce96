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


def test_a_cold_item_borrows_the_strongest_links_of_similar_items():
    random = np.random.default_rng(0)
    together = sparse.random_array((30, 30), density=0.2, rng=random, dtype=np.float32).tocsr()
    together.data -= 0.3
    weights = torch.tensor(random.uniform(size=(6, 3)), dtype=torch.float32) * torch.arange(6)[:, None]
    similar = neighbours.Neighbours(torch.tensor(random.permutation(30)[:18]).view(6, 3), weights)
    found = neighbours.borrowed_neighbours(similar, together, 4).matrix(30).toarray()
    sums = similar.matrix(30).toarray() @ together.toarray()
    is_kept = (sums > 0) & (sums >= np.sort(sums)[:, -4, None])
    np.testing.assert_allclose(found, sums * is_kept, atol=1e-6)
    assert not found[0].any()
    assert found[1:].any(1).all()
