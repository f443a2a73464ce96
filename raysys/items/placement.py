"""Giving a cold item its place in the catalogue, from its text and its audience (Eq. 4-5)."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from raysys.audience.merge import Audiences
from raysys.backbone.foldin import Ridge, fit_ridge, least_squares
from raysys.config import ColdSettings
from raysys.encoders.features import Standardiser
from raysys.items.neighbours import Lexicon, Neighbours, semantic_neighbours
from raysys.platform.rows import Tensors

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


class PlacementStatistics(NamedTuple):
    """What is frozen with the model, so that placing one item never moves another."""

    anchors: Tensor  # the rows of the warm items that others are placed by
    standardiser: Standardiser
    from_text: Ridge  # from standardised features to the embedding and the log of the likes
    whiten_users: Tensor
    from_users: Ridge  # from `fold` to the embedding

    @classmethod
    def fit(
        cls, warm: Tensor, features: Tensor, folded: Tensor, embeddings: Tensor, likes: Tensor, whiten_users: Tensor
    ) -> PlacementStatistics:
        """`warm` are the rows of the warm items with text and an embedding. The next four have a row for each item."""
        most_liked = warm[likes[warm].argsort(descending=True, stable=True)[:MAX_ANCHORS]]
        standardiser = Standardiser.fit(features[warm])
        targets = torch.cat([embeddings[warm], likes[warm, None].float().clamp(min=1).log()], 1)
        from_text = fit_ridge(standardiser(features[warm]), targets, 1.0)
        from_users = fit_ridge(folded[warm], embeddings[warm], 1.0)
        return cls(most_liked.sort().values, standardiser, from_text, whiten_users, from_users)


class Estimates(NamedTuple):
    """What an item's text and audience say of it. These are columns of the catalogue."""

    embeddings: Tensor
    regressed: Tensor
    borrowed: Tensor
    popularity: Tensor
    semantic_rows: Tensor
    semantic_weights: Tensor


class Placer:
    def __init__(
        self,
        statistics: PlacementStatistics,
        texts: Sequence[str],
        features: Tensor,
        embeddings: Tensor,
        settings: ColdSettings,
    ) -> None:
        """`texts`, standardised `features` and `embeddings` are the trained items', of which it keeps the anchors'."""
        self.statistics, self.settings, self.anchors = statistics, settings, statistics.anchors
        self.texts = [texts[row] for row in self.anchors.tolist()]
        self.features, self.embeddings = features[self.anchors], embeddings[self.anchors]

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.texts)

    def embed(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> np.ndarray:
        """Embeddings [items, width] in the backbone's space."""
        standardised, folded = self._standardised_and_folded(texts, features, audiences)
        return self.estimates(standardised, folded, _not_anchors(texts)).embeddings.numpy()

    def place(self, texts: list[str], features: np.ndarray, vectors: np.ndarray, audiences: Audiences) -> Tensors:
        """New items' values, by the name of the catalogue's column."""
        standardised, folded = self._standardised_and_folded(texts, features, audiences)
        lexical = self.lexical_neighbours(texts, _not_anchors(texts))
        return {
            "features": standardised,
            "vectors": torch.tensor(vectors),
            "log_sum": torch.tensor(audiences.log_sum),
            **self.estimates(standardised, folded, _not_anchors(texts))._asdict(),
            "lexical_rows": lexical.rows,
            "lexical_weights": lexical.weights,
        }

    def moved(self, simulated: np.ndarray, users: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A cold item's embedding, on its way from the simulated one to the fold-in of its real `users` [n, width]."""
        folded = least_squares(torch.tensor(users)[None], self.statistics.whiten_users)
        real = self.statistics.from_users(folded)[0].numpy()
        share = float(weights.sum() / (weights.sum() + self.settings.k))
        return simulated + share * (real - simulated)

    def estimates(self, features: Tensor, folded: Tensor, own: Tensor) -> Estimates:
        """From standardised features and `fold`. `own` is each item's place among the anchors, or -1."""
        near = semantic_neighbours(features, self.features, own)
        borrowed = embedding_bag(near.rows, self.embeddings, per_sample_weights=near.weights, mode="sum")
        regressed, popularity = self.statistics.from_text(features).split(self.embeddings.shape[1], 1)
        embeddings = self.statistics.from_users(folded)
        if self.settings.text_estimates:
            embeddings = (embeddings + regressed + borrowed) / 3
        return Estimates(embeddings, regressed, borrowed, popularity[:, 0], *self._by_catalogue_row(near))

    def lexical_neighbours(self, texts: list[str], own: Tensor) -> Neighbours:
        return self._by_catalogue_row(self.lexicon.neighbours(texts, own))

    def _standardised_and_folded(
        self, texts: list[str], features: np.ndarray, audiences: Audiences
    ) -> tuple[Tensor, Tensor]:
        folded = fold(audiences, texts, self.settings, self.statistics.whiten_users)
        return self.statistics.standardiser(torch.tensor(features)), folded

    def _by_catalogue_row(self, among_anchors: Neighbours) -> Neighbours:
        return Neighbours(self.anchors[among_anchors.rows].int(), among_anchors.weights)


def _not_anchors(texts: list[str]) -> Tensor:
    return torch.full((len(texts),), -1)
