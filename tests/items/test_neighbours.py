import numpy as np
import torch
from scipy import sparse

from raysys.items import liked_together, neighbours
from raysys.platform.group import Group


def test_collaborative_neighbours_are_ease_when_none_is_pruned(monkeypatch):
    monkeypatch.setattr(liked_together, "BLOCK_CELLS", 60)
    likes = (np.random.default_rng(0).random((80, 12)) < 0.4).astype(np.float32)
    found = liked_together.collaborative_neighbours(sparse.csr_array(likes), torch.tensor(likes.sum(0)), Group(), 64)

    damping = likes.sum(0) ** -0.25
    scaled = likes * likes.sum(1, keepdims=True).clip(min=1) ** -0.25 * damping
    inverse = np.linalg.inv(scaled.T @ scaled + liked_together.RIDGE * np.eye(12))
    ease = (np.eye(12) - inverse / inverse.diagonal()) * damping[:, None] / damping
    np.testing.assert_allclose(torch.zeros(12, 12).scatter(1, found.rows.long(), found.weights).T, ease, atol=1e-5)


def test_a_rare_item_with_one_partner_gets_the_weight_that_the_regression_would_give(monkeypatch):
    """Each user likes both items of one pair, or the first alone. The last item has no like."""
    random = np.random.default_rng(0)
    likes, first = np.zeros((300, 21), np.float32), 2 * (10 * random.random(300) ** 2).astype(int)
    likes[np.arange(300), first], likes[np.arange(300), first + 1] = 1, random.random(300) < 0.6
    log = sparse.csr_array(likes), torch.tensor(likes.sum(0)), Group(), 3
    regressed = liked_together.collaborative_neighbours(*log).matrix(21).toarray()
    monkeypatch.setattr(liked_together, "REGRESSED", 4)
    monkeypatch.setattr(liked_together, "COUNTED_AT_ONCE", 5)
    rare = np.argsort(-likes.sum(0), kind="stable")[4:]
    found = liked_together.collaborative_neighbours(*log).matrix(21).toarray()
    assert found[rare[:-1]].any(1).all()
    np.testing.assert_allclose(found[rare], regressed[rare], atol=1e-5)


def test_lexical_neighbours_work_in_any_script_and_skip_the_item_itself():
    texts = ["Zelda Ocarina", "ゼルダの伝説 時のオカリナ", "Zelda Majora", "Forza Horizon"]
    found = neighbours.Lexicon(texts).neighbours([texts[0], "ゼルダの伝説 ムジュラ"], torch.tensor([0, -1]), 100)
    assert found.rows.gather(1, found.weights.argmax(1, keepdim=True)).ravel().tolist() == [2, 1]


def test_a_cold_item_borrows_the_strongest_links_of_similar_items():
    random = np.random.default_rng(0)
    links = torch.tensor(random.integers(30, size=(30, 4))), torch.tensor(random.uniform(-0.3, 1, (30, 4))).float()
    together = neighbours.Neighbours(*links)
    weights = torch.tensor(random.uniform(size=(6, 3)), dtype=torch.float32) * torch.arange(6)[:, None]
    similar = neighbours.Neighbours(torch.tensor(random.permutation(30)[:18]).view(6, 3), weights)
    found = neighbours.borrowed_neighbours(similar, together).matrix(30).toarray()
    sums = similar.matrix(30).toarray() @ together.matrix(30).toarray()
    is_kept = (sums > 0) & (sums >= np.sort(sums)[:, -4, None])
    np.testing.assert_allclose(found, sums * is_kept, atol=1e-6)
    assert not found[0].any()
    assert found[1:].any(1).all()
