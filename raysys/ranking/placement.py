"""Giving a cold item its place in the catalogue, from its text and its audience (Eq. 4-5)."""

import zlib
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from raysys.backbone.foldin import FoldIn, Ridge, fit_ridge, least_squares
from raysys.config import ColdSettings
from raysys.model.head import spread_of
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.neighbours import Lexicon, semantic_neighbours
from raysys.search.merge import Audiences
from raysys.store.rows import Tensors

MAX_ANCHORS = 1 << 15  # the most liked, which bounds the time that placing one item takes


def simulate(audiences: Audiences, texts: list[str], settings: ColdSettings) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 4: each item's simulated users, as an index into the arrays of `audiences`.

    Draws are without replacement and seeded by the text, so every interface simulates the same users.
    """
    keys = np.log(audiences.probabilities.clip(min=1e-38))
    if settings.sampling == "sample":
        keys += np.stack(
            [np.random.default_rng(zlib.crc32(text.encode())).gumbel(size=keys.shape[1]) for text in texts]
        )
    return np.arange(len(texts))[:, None], np.argsort(-keys, axis=1, kind="stable")[:, : settings.k]


def fold(audiences: Audiences, texts: list[str], settings: ColdSettings, whiten: Tensor) -> Tensor:
    """The least-squares vector [items, width] of each item's simulated users."""
    assert audiences.embeddings is not None
    return least_squares(torch.from_numpy(audiences.embeddings[simulate(audiences, texts, settings)]), whiten)


def fit_statistics(anchors: Tensor, features: Tensor, folded: Tensor, embeddings: Tensor, likes: Tensor) -> Tensors:
    """What is frozen with the model. `anchors` are the rows of the warm items with text; the rest has a row an item."""
    most_liked = anchors[likes[anchors].argsort(descending=True, stable=True)[:MAX_ANCHORS]].sort().values
    statistics = {"anchors": most_liked, "centre": features[anchors].mean(0), "spread": spread_of(features[anchors])}
    targets = torch.cat([embeddings[anchors], likes[anchors, None].float().log()], 1)
    return statistics | {
        "from_text": fit_ridge(standardise(features[anchors], statistics), targets, 1.0).weights,
        "from_users": fit_ridge(folded[anchors], embeddings[anchors], 1.0).weights,
    }


def standardise(features: Tensor, statistics: Tensors) -> Tensor:
    return normalize((features - statistics["centre"]) / statistics["spread"])


def lengths(features: Tensor, statistics: Tensors) -> Tensor:
    """What `standardise` divides by. Kept, it lets a warm start recover the features."""
    return ((features - statistics["centre"]) / statistics["spread"]).norm(dim=1)


def user_fold_in(statistics: Tensors) -> FoldIn:
    return FoldIn(statistics["whiten_items"], Ridge(statistics["from_items"]))


class Placer:
    """Holds only what was frozen with the model, so placing one item never moves another."""

    def __init__(self, statistics: Tensors, catalogue: Catalogue, settings: ColdSettings) -> None:
        """Of `catalogue` it reads the anchors' texts, features and embeddings."""
        self.statistics, self.settings, self.anchors = statistics, settings, statistics["anchors"]
        self.texts = [catalogue.texts[row] for row in self.anchors.tolist()]
        self.features = catalogue.tensors["features"][self.anchors]
        self.embeddings = catalogue.tensors["embeddings"][self.anchors]

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.texts)

    def embed(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> np.ndarray:
        """Embeddings [items, width] in the backbone's space."""
        return self.estimates(*self._inputs(texts, features, audiences))["embeddings"].numpy()

    def place(self, texts: list[str], features: np.ndarray, vectors: np.ndarray, audiences: Audiences) -> Tensors:
        """Catalogue rows for new items. What is not here is zero for a cold item."""
        standard, folded, own = self._inputs(texts, features, audiences)
        tensors = {"features": standard, "vectors": torch.tensor(vectors), "log_sum": torch.tensor(audiences.log_sum)}
        return tensors | self.estimates(standard, folded, own) | self.lexical(texts, own)

    def moved(self, simulated: np.ndarray, users: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A cold item's embedding, on its way from the simulated one to the fold-in of its real `users` [n, width]."""
        real = least_squares(torch.tensor(users)[None], self.statistics["whiten_users"])
        share = float(weights.sum() / (weights.sum() + self.settings.k))
        return simulated + share * (Ridge(self.statistics["from_users"])(real)[0].numpy() - simulated)

    def _inputs(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> tuple[Tensor, Tensor, Tensor]:
        folded = fold(audiences, texts, self.settings, self.statistics["whiten_users"])
        return standardise(torch.tensor(features), self.statistics), folded, torch.full((len(texts),), -1)

    def estimates(self, features: Tensor, folded: Tensor, own: Tensor) -> Tensors:
        """What follows from standardised features and `fold`. `own` is each item's place among the anchors, or -1."""
        near = semantic_neighbours(features, self.features, own)
        borrowed = embedding_bag(near.rows, self.embeddings, per_sample_weights=near.weights, mode="sum")
        regressed, popularity = Ridge(self.statistics["from_text"])(features).split(self.embeddings.shape[1], 1)
        embeddings = Ridge(self.statistics["from_users"])(folded)
        return {
            "embeddings": (embeddings + regressed + borrowed) / 3 if self.settings.text_estimates else embeddings,
            "regressed": regressed,
            "borrowed": borrowed,
            "popularity": popularity[:, 0],
            "semantic_rows": self.anchors[near.rows].int(),
            "semantic_weights": near.weights,
        }

    def lexical(self, texts: list[str], own: Tensor) -> Tensors:
        near = self.lexicon.neighbours(texts, own)
        return {"lexical_rows": self.anchors[near.rows].int(), "lexical_weights": near.weights}
