"""Giving a cold item its place in the catalogue, from its text and its audience (Eq. 4-5)."""

import zlib
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from raysys.audience.merge import Audiences
from raysys.backbone.foldin import Ridge, fit_ridge, least_squares
from raysys.config import ColdSettings
from raysys.encoders.features import Standardiser
from raysys.items.description import Describer, commonest_terms
from raysys.items.neighbours import Lexicon, Neighbours, borrowed_neighbours, semantic_neighbours
from raysys.platform.rows import Tensors

MAX_ANCHORS = 1 << 15  # the most liked, which bounds the time that placing one item takes
REGRESSED_ITEMS = 1 << 16  # at most
TEXT_RIDGE = 2.0
NEIGHBOURS_SAY = 0.5  # how far a predicted popularity moves towards that of similar texts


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


class Read(NamedTuple):
    """Texts, and their standardised features under the items' encoder and under that of profiles."""

    texts: list[str]
    features: Tensor
    meaning: Tensor

    def take(self, rows: Tensor) -> Read:
        return Read([self.texts[row] for row in rows.tolist()], self.features[rows], self.meaning[rows])


class PlacementStatistics(NamedTuple):
    """What is frozen with the model, so that placing one item never moves another."""

    anchors: Tensor  # the rows of the warm items that others are placed by
    terms: Tensor | None  # of descriptions; a model of format 5 or less places items by their features alone
    standardiser: Standardiser
    from_text: Ridge  # from the description to the embedding and the log of the likes
    whiten_users: Tensor
    from_users: Ridge  # from `fold` to the embedding

    @classmethod
    def fit(
        cls,
        warm: Tensor,
        items: Read,
        standardiser: Standardiser,
        folded: Tensor,
        embeddings: Tensor,
        likes: Tensor,
        whiten_users: Tensor,
    ) -> PlacementStatistics:
        """`warm` are the rows of the warm items with text and an embedding. The others have a row for each item."""
        anchors = warm[likes[warm].argsort(descending=True, stable=True)[:MAX_ANCHORS]].sort().values
        texts = items.take(anchors).texts
        terms, sample = commonest_terms(texts), warm[:: 1 + len(warm) // REGRESSED_ITEMS]
        targets = torch.cat([embeddings[sample], likes[sample, None].float().clamp(min=1).log()], 1)
        from_text = fit_ridge(Describer(texts, terms)(*items.take(sample)), targets, TEXT_RIDGE)
        from_users = fit_ridge(folded[warm], embeddings[warm], 1.0)
        return cls(anchors, terms, standardiser, from_text, whiten_users, from_users)


class Estimates(NamedTuple):
    """What an item's text and audience say of it. These are columns of the catalogue."""

    embeddings: Tensor
    regressed: Tensor
    borrowed: Tensor
    popularity: Tensor
    semantic_rows: Tensor
    semantic_weights: Tensor


class Trained(NamedTuple):
    """What the log says of each trained item."""

    likes: Tensor
    embeddings: Tensor
    together: Neighbours


class Placer:
    def __init__(self, statistics: PlacementStatistics, items: Read, trained: Trained, settings: ColdSettings) -> None:
        """Of the trained `items` it keeps the anchors."""
        self.statistics, self.trained, self.settings, self.anchors = statistics, trained, settings, statistics.anchors
        anchors = items.take(self.anchors)
        self.texts, self.embeddings = anchors.texts, trained.embeddings[self.anchors]
        self.describer = None if statistics.terms is None else Describer(self.texts, statistics.terms)
        self.described = self._describe(anchors)

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.texts)

    @cached_property
    def together(self) -> sparse.csr_array:
        return self.trained.together.matrix(len(self.trained.likes))

    def embed(self, items: Read, audiences: Audiences) -> np.ndarray:
        """Embeddings [items, width] in the backbone's space."""
        return self._estimates_of_new(items, audiences).embeddings.numpy()

    def place(self, items: Read, vectors: np.ndarray, audiences: Audiences) -> Tensors:
        """New items' values, by the name of the catalogue's column."""
        estimates = self._estimates_of_new(items, audiences)
        lexical = self.lexical_neighbours(items.texts, _not_anchors(items.texts))
        columns = {
            "features": items.features,
            "meaning": items.meaning,
            "vectors": torch.tensor(vectors),
            "log_sum": torch.tensor(audiences.log_sum),
            **estimates._asdict(),
            "lexical_rows": lexical.rows,
            "lexical_weights": lexical.weights,
        }
        if self.describer:
            similar = Neighbours(estimates.semantic_rows, estimates.semantic_weights)
            columns["collaborative_rows"], columns["collaborative_weights"] = self.collaborative_neighbours(similar)
        return columns

    def moved(self, simulated: np.ndarray, users: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A cold item's embedding, on its way from the simulated one to the fold-in of its real `users` [n, width]."""
        folded = least_squares(torch.tensor(users)[None], self.statistics.whiten_users)
        real = self.statistics.from_users(folded)[0].numpy()
        share = float(weights.sum() / (weights.sum() + self.settings.k))
        return simulated + share * (real - simulated)

    def estimates(self, items: Read, folded: Tensor, own: Tensor) -> Estimates:
        """`folded` is from `fold`. `own` is each item's place among the anchors, or -1."""
        described = self._describe(items)
        near = semantic_neighbours(described, self.described, own)
        similar = self._by_catalogue_row(near)
        borrowed = embedding_bag(near.rows, self.embeddings, per_sample_weights=near.weights, mode="sum")
        regressed, popularity = self.statistics.from_text(described).split(self.embeddings.shape[1], 1)
        if self.describer:
            surprise = self.trained.likes[similar.rows].clamp(min=1).log() - popularity
            popularity = popularity + NEIGHBOURS_SAY * (similar.weights * surprise).sum(1, keepdim=True)
        embeddings = self.statistics.from_users(folded)
        if self.settings.text_estimates:
            embeddings = (embeddings + regressed + borrowed) / 3
        return Estimates(embeddings, regressed, borrowed, popularity[:, 0], *similar)

    def lexical_neighbours(self, texts: list[str], own: Tensor) -> Neighbours:
        return self._by_catalogue_row(self.lexicon.neighbours(texts, own))

    def collaborative_neighbours(self, similar: Neighbours) -> Neighbours:
        """Of cold items, from their semantic neighbours."""
        count = self.trained.together.rows.shape[1]
        return borrowed_neighbours(similar.by_rarity(self.trained.likes.numpy()), self.together, count)

    def _describe(self, items: Read) -> Tensor:
        return self.describer(*items) if self.describer else items.features

    def _estimates_of_new(self, items: Read, audiences: Audiences) -> Estimates:
        folded = fold(audiences, items.texts, self.settings, self.statistics.whiten_users)
        return self.estimates(items, folded, _not_anchors(items.texts))

    def _by_catalogue_row(self, among_anchors: Neighbours) -> Neighbours:
        return Neighbours(self.anchors[among_anchors.rows].int(), among_anchors.weights)


def _not_anchors(texts: list[str]) -> Tensor:
    return torch.full((len(texts),), -1)
