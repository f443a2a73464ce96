"""Finding items by their vectors: in the model's indexes, in those of later items, and among the few that wait."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raysys.index.ranked import Ranked, top_k
from raysys.items.columns import Column, ItemColumns
from raysys.platform.ranges import slices

if TYPE_CHECKING:  # a small catalogue never imports FAISS
    from raysys.index.directions import DirectionIndex

type Indexes = dict[str, DirectionIndex]  # by column

INDEXED = ("meaning", "vectors", "embeddings", "sequence")
MERGED_FROM = 1024  # waiting rows
REGROWTH = 4  # lists are formed anew once so many times as many rows have come as they were formed for
SCANNED_AT_ONCE = 1 << 14


class Merged(NamedTuple):
    indexes: Indexes
    rows: np.ndarray
    room: int  # for more rows, before its lists are formed anew


class ItemSearch:
    def __init__(self, trained: int, stored: Indexes) -> None:
        """Without `stored` indexes, the trained rows wait like any others."""
        self.stored, self.merged = stored, Merged({}, np.zeros(0, int), 0)
        self.in_background = False  # whether a merge goes on beside searches, which scan its rows meanwhile
        self._waiting, self._written = np.arange(0 if stored else trained), set[int]()
        self._merging: tuple[np.ndarray, Future[Merged]] | None = None
        self._merger = ThreadPoolExecutor(1)

    @property
    def has_indexes(self) -> bool:
        return bool(self.stored or self.merged.indexes)

    def note_written(self, row: int) -> None:
        self._written.add(row)

    def merge(self, columns: ItemColumns[Column]) -> None:
        """Index the waiting rows if there are enough. One that is written meanwhile waits again."""
        if not self._merging and len(rows := self._waiting_rows()) >= MERGED_FROM:
            self._merging = rows, self._merger.submit(_merged, self.merged, rows, columns)
            self._waiting = rows[:0]
        if self._merging and (self._merging[1].done() or not self.in_background):
            self.merged, self._merging = self._merging[1].result(), None

    def nearest(
        self, columns: ItemColumns[Column], name: str, queries: Tensor, prior_weight: float, admitted: Tensor, k: int
    ) -> Ranked:
        """The k `admitted` [items] whose column `name` is nearest in cosine, plus the weighted log of their likes."""
        queries, mask = normalize(queries), admitted.numpy()
        found = [it[name].search(queries, prior_weight, mask, k) for it in (self.stored, self.merged.indexes) if it]
        waiting = np.append(self._waiting_rows(), self._merging[0]) if self._merging else self._waiting_rows()
        waiting = waiting[mask[waiting]]
        for block in slices(len(waiting), SCANNED_AT_ONCE):
            directions, priors = _points(columns, name, waiting[block])
            scores = torch.addmm(prior_weight * priors, queries, directions.T)
            best = top_k(scores, torch.ones_like(scores, dtype=torch.bool), k)
            found.append(Ranked(torch.from_numpy(waiting[block])[best.rows], best.scores))
        if len(found) == 1 and found[0].rows.shape[1] == k:
            return found[0]
        return Ranked.best_of([Ranked.empty(len(queries), k), *found], k)

    def _waiting_rows(self) -> np.ndarray:
        if self._written:
            self._waiting, self._written = np.union1d(self._waiting, list(self._written)), set()
        return self._waiting


def _points(columns: ItemColumns[Column], name: str, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """An item's audience is a distribution, so its prior also takes off the normaliser."""
    priors = columns.popularity.gather(rows)
    if name == "vectors":
        priors = priors - columns.log_sum.gather(rows)
    return normalize(getattr(columns, name).gather(rows)), priors


def _merged(earlier: Merged, more: np.ndarray, columns: ItemColumns[Column]) -> Merged:
    from raysys.index.directions import DirectionIndex

    rows = np.union1d(earlier.rows, more)
    points = {name: partial(_points, columns, name) for name in INDEXED if getattr(columns, name).width}
    if len(more) <= earlier.room:
        indexes = {name: index.updated(more, points[name]) for name, index in earlier.indexes.items()}
        return Merged(indexes, rows, earlier.room - len(more))
    return Merged({name: DirectionIndex.of(rows, own) for name, own in points.items()}, rows, REGROWTH * len(rows))
