"""Giving a cold item its place in the catalogue, from its text and its audience (Eq. 4-5)."""

import zlib
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from raysys.backbone.foldin import FoldIn, Ridge, fit_ridge, least_squares
from raysys.config import ColdSettings
from raysys.model.head import spread_of
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.neighbours import Lexicon, semantic_neighbours
from raysys.search.merge import Audiences
from raysys.store import folder as files
from raysys.store.rows import Tensors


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
    statistics = {"anchors": anchors, "centre": features[anchors].mean(0), "spread": spread_of(features[anchors])}
    targets = torch.cat([embeddings[anchors], likes[anchors, None].float().log()], 1)
    return statistics | {
        "from_text": fit_ridge(standardise(features[anchors], statistics), targets, 1.0).weights,
        "from_users": fit_ridge(folded[anchors], embeddings[anchors], 1.0).weights,
    }


def standardise(features: Tensor, statistics: Tensors) -> Tensor:
    return normalize((features - statistics["centre"]) / statistics["spread"])


class Placer:
    """Holds only what was frozen with the model, so placing one item never moves another."""

    def __init__(self, statistics: Tensors, catalogue: Catalogue, settings: ColdSettings) -> None:
        """Of `catalogue` it reads the anchors' texts, features and embeddings."""
        self.statistics, self.settings, self.anchors = statistics, settings, statistics["anchors"]
        self.texts = [catalogue.texts[row] for row in self.anchors.tolist()]
        self.features = catalogue.tensors["features"][self.anchors]
        self.embeddings = catalogue.tensors["embeddings"][self.anchors]
        self.collaborative_width = catalogue.tensors["collaborative_rows"].shape[1]

    @classmethod
    def load(cls, folder: Path, catalogue: Catalogue, settings: ColdSettings) -> "Placer":
        return cls(load_file(folder / files.PLACEMENT), catalogue, settings)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.texts)

    @property
    def user_fold_in(self) -> FoldIn:
        return FoldIn(self.statistics["whiten_items"], Ridge(self.statistics["from_items"]))

    def embed(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> np.ndarray:
        """Embeddings [items, width] in the backbone's space."""
        return self.estimates(*self._inputs(texts, features, audiences))["embeddings"].numpy()

    def place(
        self, ids: list[str], texts: list[str], features: np.ndarray, vectors: np.ndarray, audiences: Audiences
    ) -> Catalogue:
        """Catalogue rows for new items."""
        standard, folded, own = self._inputs(texts, features, audiences)
        blank = torch.zeros(len(ids), self.collaborative_width)
        tensors = {
            "likes": torch.zeros(len(ids), dtype=torch.long),
            "available": torch.ones(len(ids), dtype=torch.bool),
            "features": standard,
            "vectors": torch.tensor(vectors),
            "log_sum": torch.tensor(audiences.log_sum),
            "collaborative_rows": blank.int(),
            "collaborative_weights": blank,
        }
        return Catalogue(ids, texts, tensors | self.estimates(standard, folded, own) | self.lexical(texts, own))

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
