"""Scoring the whole catalogue for a batch of users, and taking the best of what they may see."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.backbone.foldin import FoldIn
from raysys.ranking.blend import Blend
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.listing import Placed
from raysys.ranking.signals import SIGNALS, Slate, likes_of
from raysys.search.shard import Users
from raysys.store import folder as files
from raysys.store.locations import Location
from raysys.store.rows import load_tensors

BATCH_PAIRS = 1 << 20
FOLDED_LIKES = 64
LIVE_SLATE = 1024  # later items that are laid out again when one of them changes


class Ranked(NamedTuple):
    rows: Tensor  # [users, k], best first
    scores: Tensor  # [users, k]; -inf once the allowed items run out


def top_k(scores: Tensor, allowed: Tensor, k: int) -> Ranked:
    top = scores.masked_fill(~allowed, -torch.inf).topk(min(k, scores.shape[1]))
    return Ranked(top.indices, top.values)


def liked_embeddings(likes: sparse.csr_array, embeddings: Tensor) -> Tensor:
    """[users, at most FOLDED_LIKES, width], padded with zeros. A longer history is thinned evenly."""
    lengths = np.diff(likes.indptr)[:, None]
    place = np.arange(min(FOLDED_LIKES, max(1, lengths.max(initial=0))))
    picked = likes.indptr[:-1, None] + place * np.maximum(lengths, FOLDED_LIKES) // FOLDED_LIKES
    rows = np.append(likes.indices, 0)[np.where(place < lengths, picked, -1)]
    return embeddings[torch.from_numpy(rows).long()] * torch.from_numpy(place < lengths)[..., None]


class Ranker:
    def __init__(self, catalogue: Catalogue, blend: Blend | None, fold_in: FoldIn) -> None:
        """Without a blend, the score is the backbone's own inner product."""
        self.catalogue, self.blend, self.fold_in = catalogue, blend, fold_in
        # -2 holds the warm items, -1 the cold trained ones, and the others a block of later rows. None is out of date.
        self._slates: dict[int, Slate | None] = {-2: None, -1: None}

    @property
    def available(self) -> Tensor:
        return self.catalogue.tensors["available"]

    @property
    def slates(self) -> list[Slate]:
        for key in [key for key, slate in self._slates.items() if slate is None]:
            if key < 0:
                rows = np.flatnonzero(self.catalogue.cold[: self.catalogue.trained] == (key == -1))
            else:
                first = self.catalogue.trained + key * LIVE_SLATE
                rows = first + np.flatnonzero(self.available[first : first + LIVE_SLATE].numpy())
            if key < 0 or len(rows):
                self._slates[key] = Slate(self.catalogue, rows, cold=key != -2)
            else:
                del self._slates[key]
        return [slate for slate in self._slates.values() if slate]

    def _key(self, row: int) -> int:
        """Of a cold item's slate."""
        return max(-1, (row - self.catalogue.trained) // LIVE_SLATE)

    def put(self, item: str, text: str, placed: Placed) -> None:
        self._slates[self._key(self.catalogue.put(item, text, placed))] = None

    def move(self, row: int, embedding: Tensor) -> None:
        """Give a cold item another embedding."""
        self.catalogue.tensors["embeddings"][row] = embedding
        if slate := self._slates.get(self._key(row)):
            slate.tensors["embeddings"][slate.rows == row] = embedding

    def remove(self, row: int) -> None:
        self.catalogue.remove(row)
        if row >= self.catalogue.trained:
            self._slates[self._key(row)] = None

    def batches(self, users: Users) -> Iterator[slice]:
        step = max(1, BATCH_PAIRS // len(self.catalogue))
        return (slice(start, start + step) for start in range(0, max(1, len(users.vectors)), step))

    def strangers(self, count: int) -> Users:
        """Users of whom nothing was fitted."""
        blank = (np.zeros((count, self.catalogue.tensors[it].shape[1]), np.float32) for it in ("vectors", "embeddings"))
        return Users(sparse.csr_array((count, len(self.catalogue)), dtype=np.float32), *blank)

    def with_history(self, users: Users, history: sparse.csr_array) -> Users:
        """Add interactions [users, items] that the model was not fitted on, without retraining."""
        if not history.nnz:
            return users
        fresh = likes_of(history - history * (users.history != 0))
        old, new = (np.diff(likes.indptr)[:, None] for likes in (likes_of(users.history), fresh))
        vectors, embeddings = users.vectors.copy(), users.embeddings.copy()
        moved = np.flatnonzero(new)
        if len(moved):
            fresh, share = fresh[moved], (new[moved] / (old + new)[moved]).astype(np.float32)
            tensors = self.catalogue.tensors
            folded = self.fold_in(liked_embeddings(fresh, tensors["embeddings"])).numpy()
            pooled = normalize(torch.from_numpy(fresh @ tensors["vectors"].numpy())).numpy()
            vectors[moved] += share * (pooled - vectors[moved])
            embeddings[moved] += share * (folded - embeddings[moved])
        return Users(users.history - users.history * (history != 0) + history, vectors, embeddings)

    def allowed(self, users: Users) -> Tensor:
        """[users, items]: available, and new to the user."""
        allowed = self.available.repeat(len(users.vectors), 1)
        allowed.numpy()[users.history.nonzero()] = False
        return allowed

    @torch.no_grad()
    def scores(self, users: Users, spread: float = 0.0) -> Tensor:
        """[users, items]. A user with no likes gets the items' popularity."""
        tensors = self.catalogue.tensors
        if self.blend is None:
            scores = torch.tensor(users.embeddings) @ tensors["embeddings"].T
        else:
            scores = torch.zeros(len(users.vectors), len(self.catalogue))
            for slate in self.slates:
                scores[:, slate.rows] = self.blend[slate.cold](slate.signals(users))
        scores[torch.from_numpy(likes_of(users.history).sum(1) == 0)] = tensors["popularity"]
        return scores.sub_(tensors["popularity"], alpha=spread)

    def history_matrix(self, users: np.ndarray, items: list[str], weights: np.ndarray, count: int) -> sparse.csr_array:
        """[count, items] from distinct pairs. Items that are not in the catalogue say nothing."""
        rows = self.catalogue.rows(items)
        known = rows >= 0
        return sparse.csr_array((weights[known], (users[known], rows[known])), (count, len(self.catalogue)), np.float32)


def load_blend(folder: Location) -> Blend | None:
    state = load_tensors(folder / files.BLEND)
    if not state:
        return None
    blend = Blend(2, len(SIGNALS))
    blend.load_state_dict(state)
    return blend.requires_grad_(False)
