"""Giving a cold item its place in the catalogue, from its text and its audience (Eq. 4-5)."""

import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from raysys.audience.merge import Audiences
from raysys.backbone.foldin import Ridge, fit_ridge, least_squares
from raysys.config import ColdSettings
from raysys.encoders.features import Standardiser
from raysys.items.description import Describer, Read
from raysys.items.neighbours import Lexicon, Likeness, Neighbours, borrowed_neighbours, semantic_neighbours
from raysys.items.shape import Shape
from raysys.platform.rows import Tensors

REGRESSED_ITEMS = 1 << 16  # at most
TEXT_RIDGE = 2.0
TASTE_SHARE = 0.4  # of two texts' likeness, which is that of the embeddings regressed on them


def simulate(audiences: Audiences, texts: Sequence[str], settings: ColdSettings) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 4: each item's simulated users, as an index into the arrays of `audiences`.

    Draws are without replacement and seeded by the text, so every interface simulates the same users.
    """
    keys = np.log(audiences.probabilities.clip(min=1e-38))
    if settings.sampling == "sample":
        keys += np.stack(
            [np.random.default_rng(zlib.crc32(text.encode())).gumbel(size=keys.shape[1]) for text in texts]
        )
    return np.arange(len(texts))[:, None], np.argsort(-keys, axis=1, kind="stable")[:, : settings.k]


def fold(audiences: Audiences, texts: Sequence[str], settings: ColdSettings, whiten: Tensor) -> Tensor:
    """The least-squares vector [items, width] of each item's simulated users."""
    assert audiences.embeddings is not None
    return least_squares(torch.from_numpy(audiences.embeddings[simulate(audiences, texts, settings)]), whiten)


def choose_anchors(warm: Tensor, likes: Tensor, count: int) -> Tensor:
    """Among the rows of the `warm` items with text and an embedding, those that others are placed by."""
    return warm[likes[warm].argsort(descending=True, stable=True)[:count]].sort().values


def regress_on_text(warm: Tensor, items: Read, describer: Describer, trained: Trained) -> Ridge:
    """From a description to the embedding and the log of the likes."""
    sample = warm[:: 1 + len(warm) // REGRESSED_ITEMS]
    targets = torch.cat([trained.embeddings[sample], trained.log_likes(sample)[:, None]], 1)
    return fit_ridge(describer(items.take(sample)), targets, TEXT_RIDGE)


class PlacementStatistics(NamedTuple):
    """What is frozen with the model, so that placing one item never moves another."""

    anchors: Tensor  # their rows
    terms: Tensor | None  # of descriptions; a model of format 5 or less places items by their features alone
    standardiser: Standardiser
    from_text: Ridge  # see `regress_on_text`
    whiten_users: Tensor
    from_users: Ridge  # from `fold` to the embedding


class Estimates(NamedTuple):
    """What an item's text and audience say of it. These are columns of the catalogue."""

    embeddings: Tensor
    regressed: Tensor
    borrowed: Tensor
    popularity: Tensor
    semantic_rows: Tensor
    semantic_weights: Tensor

    @property
    def similar(self) -> Neighbours:
        return Neighbours(self.semantic_rows, self.semantic_weights)


class Trained(NamedTuple):
    """What the log says of each trained item."""

    likes: Tensor
    embeddings: Tensor
    together: Neighbours

    def log_likes(self, rows: Tensor) -> Tensor:
        return self.likes[rows].clamp(min=1).log()


class Reading(NamedTuple):
    """What the regression makes of texts."""

    regressed: Tensor  # [items, backbone's width]
    log_likes: Tensor  # [items]
    likeness: Tensor  # [items, width]: two texts are as alike as the product of their rows


class Placer:
    def __init__(
        self,
        statistics: PlacementStatistics,
        describe: Callable[[Read], Tensor],
        anchors: Read,
        trained: Trained,
        settings: ColdSettings,
        shape: Shape,
    ) -> None:
        self.statistics, self.describe, self.trained, self.settings = statistics, describe, trained, settings
        self.anchors, self.texts, self.shape = statistics.anchors, anchors.texts, shape
        self.embeddings = trained.embeddings[self.anchors].float()
        self.mean_embedding = self.embeddings.mean(0)
        reading = self._read(anchors)
        self.likeness, self.surprises = Likeness(reading.likeness, shape.sketched), self._surprises(reading.log_likes)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.texts)

    def warm_up(self) -> None:
        """Build what `place` needs beyond `embed`."""
        self.lexical_neighbours(["warm up"], _not_anchors(["warm up"]))

    def embed(self, items: Read, audiences: Audiences) -> np.ndarray:
        """Embeddings [items, width] in the backbone's space."""
        return self._estimates_of_new(items, audiences).embeddings.numpy()

    def place(self, items: Read, vectors: np.ndarray, audiences: Audiences) -> Tensors:
        """New items' values, by the name of the catalogue's column."""
        estimates = self._estimates_of_new(items, audiences)
        lexical = self.lexical_neighbours(items.texts, _not_anchors(items.texts))
        together = self.collaborative_neighbours(estimates.similar)
        return {
            "features": items.features,
            "meaning": items.meaning,
            "vectors": torch.tensor(vectors),
            "log_sum": torch.tensor(audiences.log_sum),
            **estimates._asdict(),
            "lexical_rows": lexical.rows,
            "lexical_weights": lexical.weights,
            "collaborative_rows": together.rows,
            "collaborative_weights": together.weights,
        }

    def moved(self, simulated: np.ndarray, users: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A cold item's embedding, on its way from the simulated one to the fold-in of its real `users` [n, width]."""
        folded = least_squares(torch.tensor(users)[None], self.statistics.whiten_users)
        real = self.statistics.from_users(folded)[0].numpy()
        share = float(weights.sum() / (weights.sum() + self.settings.k))
        return simulated + share * (real - simulated)

    def estimates(self, items: Read, folded: Tensor, own: Tensor) -> Estimates:
        """`folded` is from `fold`. `own` is each item's place among the anchors, or -1."""
        regressed, log_likes, likeness = self._read(items)
        near = semantic_neighbours(likeness, self.likeness, own, self.shape.semantic)
        borrowed = embedding_bag(near.rows, self.embeddings, per_sample_weights=near.weights, mode="sum")
        popularity = log_likes + (near.weights * self.surprises[near.rows]).sum(1)
        embeddings = self.statistics.from_users(folded)
        if self.settings.text_estimates:
            embeddings = (embeddings + regressed + borrowed) / 3
        return Estimates(embeddings, regressed, borrowed, popularity, *self._by_catalogue_row(near))

    def lexical_neighbours(self, texts: Sequence[str], own: Tensor) -> Neighbours:
        if not self.shape.lexical:
            return Neighbours(torch.zeros(len(texts), 0, dtype=torch.int32), torch.zeros(len(texts), 0))
        return self._by_catalogue_row(self.lexicon.neighbours(texts, own, self.shape.lexical))

    def collaborative_neighbours(self, similar: Neighbours) -> Neighbours:
        """Of cold items, from their semantic neighbours."""
        return borrowed_neighbours(similar.by_rarity(self.trained.likes.numpy()), self.trained.together)

    def _read(self, items: Read) -> Reading:
        described = self.describe(items)
        regressed, log_likes = self.statistics.from_text(described).split(self.embeddings.shape[1], 1)
        return Reading(regressed, log_likes[:, 0], self._likeness(described, regressed))

    def _likeness(self, described: Tensor, regressed: Tensor) -> Tensor:
        """The regression keeps those parts of a description by which this site's users choose."""
        taste = normalize(regressed - self.mean_embedding)
        return torch.cat([described * (1 - TASTE_SHARE) ** 0.5, taste * TASTE_SHARE**0.5], 1)

    def _surprises(self, predicted: Tensor) -> Tensor:
        """How much more each anchor is liked than its text says, which a similar text will share.

        They are centred, since in a large catalogue the anchors are the most liked items.
        """
        surprises = self.trained.log_likes(self.anchors) - predicted
        return surprises - surprises.mean()

    def _estimates_of_new(self, items: Read, audiences: Audiences) -> Estimates:
        folded = fold(audiences, items.texts, self.settings, self.statistics.whiten_users)
        return self.estimates(items, folded, _not_anchors(items.texts))

    def _by_catalogue_row(self, among_anchors: Neighbours) -> Neighbours:
        return Neighbours(self.anchors[among_anchors.rows].int(), among_anchors.weights)


def _not_anchors(texts: Sequence[str]) -> Tensor:
    return torch.full((len(texts),), -1)
