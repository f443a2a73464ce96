import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

from raysys.backbone.als import fit_als
from raysys.backbone.bpr import fit_bpr
from raysys.backbone.foldin import CONFIDENCE, DAMPING, least_squares, whitener
from raysys.backbone.graph import GraphModel
from raysys.backbone.imported import open_imported
from raysys.config import BackboneSettings, ReadSettings
from raysys.errors import InputError
from raysys.platform.group import Group

CPU = torch.device("cpu")
SAME_TASTE = np.arange(120)[:, None] % 4 == np.arange(60) % 4
LIKES = sparse.csr_array(SAME_TASTE & (np.random.default_rng(0).random((120, 60)) < 0.4), dtype=np.float32)


@pytest.mark.parametrize(
    "choice",
    [
        {"kind": "als"},
        *({"kind": kind, "orientation": side} for kind in ("mf", "ngcf", "lightgcn") for side in ("user", "item")),
    ],
)
def test_every_backbone_finds_planted_tastes(choice):
    settings = BackboneSettings(width=8, steps=100, **choice)
    users, items = (fit_als if settings.kind == "als" else fit_bpr)(LIKES, settings, Group(), 0, CPU, lambda done: None)
    assert (users.shape, items.shape) == ((120, 8), (60, 8))
    best = (users @ items.T).detach().masked_fill(torch.tensor(LIKES.toarray() > 0), -torch.inf).topk(3).indices
    assert np.take_along_axis(SAME_TASTE, best.numpy(), 1).mean() > 0.65  # chance is below 0.25


def test_als_reaches_the_least_squares_solution():
    settings = BackboneSettings(width=4, sweeps=30, confidence=5, ridge=2)
    users, items = fit_als(LIKES, settings, Group(), 0, CPU, lambda done: None)
    liked = torch.tensor(LIKES.toarray()[:, 0])
    weighted = users.T * (1 + 5 * liked)
    torch.testing.assert_close(
        items[0], torch.linalg.solve(weighted @ users + 2 * torch.eye(4), weighted @ liked), atol=1e-3, rtol=0
    )


def test_lightgcn_averages_powers_of_the_normalised_graph():
    model = GraphModel(LIKES, BackboneSettings(kind="lightgcn", width=4, layers=2), Group(), 0, CPU)
    graph = torch.tensor(sparse.block_array([[None, LIKES], [LIKES.T, None]]).toarray())
    graph = graph / graph.sum(0).clamp(min=1).sqrt() / graph.sum(1, keepdim=True).clamp(min=1).sqrt()
    free = torch.cat([model.users, model.items])
    found, expected = torch.cat(model()), (free + graph @ free + graph @ graph @ free) / 3
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(it.square().sum(), model.items) for it in (found, expected)))


def test_fold_in_is_an_als_step_and_ignores_padding():
    torch.manual_seed(0)
    users = torch.randn(50, 6)
    gram, audience = users.T @ users, users[:4]
    whiten = whitener(gram)
    found = whiten @ least_squares(torch.cat([audience, torch.zeros(3, 6)])[None], whiten)[0]
    system = gram + DAMPING * gram.trace() / 6 * torch.eye(6) + CONFIDENCE * audience.T @ audience
    torch.testing.assert_close(found, torch.linalg.solve(system, CONFIDENCE * audience.sum(0)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("ids", "embeddings", "message"),
    [
        ("abc", [[1, 2], [1, 2], [1]], "row 3: the embedding of 'c' does not have 2 numbers"),
        ("ab", [[1, 2], [1, np.inf]], "row 2: the embedding of 'b' is not finite"),
        ("aa", [[1, 2], [3, 4]], "row 2: id 'a' has a second embedding"),
        ("a", [[1, 2, 3]], "width 3 and item embeddings 2"),
    ],
)
def test_bad_embeddings_are_named(ids, embeddings, message):
    users = pd.DataFrame({"user_id": list(ids), "embedding": embeddings})
    items = pd.DataFrame({"item_id": ["x"], "embedding": ["[1, 2]"]})
    with pytest.raises(InputError, match=message):
        open_imported(users, items, ReadSettings()).read(pd.Index(["a", "b"]), pd.Index(["x"]))


@pytest.mark.parametrize(("users", "growth"), [(100, 1), (1000, 2), (5000, 5)])
def test_als_weighs_the_likes_of_a_sparse_log_more_whatever_its_cold_items(users, growth):
    def fitted(cold, **strengths):
        likes = sparse.eye_array(users, users + cold, dtype=np.float32, format="csr")
        settings = BackboneSettings(width=4, sweeps=1, **strengths)
        return fit_als(likes, settings, Group(), 0, torch.device("cpu"), lambda done: None).users

    for cold in (0, 3000):
        assert torch.equal(fitted(cold), fitted(cold, confidence=40 * growth, ridge=100 * growth))
    assert not torch.equal(fitted(0), fitted(0, confidence=41))
