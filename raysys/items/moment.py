"""The catalogue's items as they were at one moment. Nothing that came later shows here."""

import time
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.items.catalogue import Catalogue
from raysys.items.sorted_column import SortedColumn
from raysys.items.standing import Standing
from raysys.items.trends import Trends

COUNTED_FRESH = 2048  # items; of more, a sample is counted


class Moment:
    """It knows items by catalogue row, and is good until the catalogue changes."""

    def __init__(self, catalogue: Catalogue, trends: Trends, at: float, published: SortedColumn) -> None:
        self.catalogue, self.trends, self.at, self.published = catalogue, trends.until(at), at, published
        self.pace, self.windows_since = trends.pace, self.trends.windows_since
        self._last: Standing | None = None

    @classmethod
    def of(cls, catalogue: Catalogue, at: float | None = None) -> Moment:
        """By default that of the newest like, unless the clock has not reached it."""
        at = min(catalogue.trends.newest, time.time()) if at is None else at
        key = catalogue.trends, at
        if key not in catalogue.moments:
            catalogue.moments = {key: cls(catalogue, catalogue.trends, at, catalogue.published)}
        return catalogue.moments[key]

    def standing(self, rows: Tensor | None = None) -> Standing:
        """Of those rows, or else of every item. The signals of one set of candidates share it."""
        if rows is None:
            return self._of_all
        if self._last is None or self._last.rows is not rows:
            self._last = Standing(self.catalogue, self.trends, self.at, self.published, rows)
        return self._last

    def standing_apart(self, rows: np.ndarray) -> Standing:
        """Of rows that are no candidates."""
        return Standing(self.catalogue, self.trends, self.at, self.published, torch.tensor(rows))

    def hottest(self, half_life: float, admitted: np.ndarray, count: int) -> np.ndarray:
        """Distinct rows, among which are the `count` of the `admitted` [items] with the most faded likes."""
        rows_of = self.catalogue.numbers.rows

        def admits(numbers: np.ndarray) -> np.ndarray:
            rows = rows_of(numbers)
            return admitted[rows] & (rows >= 0)

        return rows_of(self.trends.hottest(half_life, admits, count))

    @cached_property
    def fresh_count(self) -> int:
        """Of the available items."""
        rows, stand_for = self.published.sample_from(self.trends.last_window_start, COUNTED_FRESH)
        is_fresh = self.standing_apart(rows).is_fresh & self.catalogue.columns.available.gather(rows)
        return int(stand_for @ is_fresh.numpy())

    def peers(self, liked: sparse.csr_array, most: int, power: int) -> sparse.csr_array:
        """`Trends.peers`, from weights [n, items]."""
        numbers = self.catalogue.numbers
        columns = numbers.by_row.gather(liked.indices).numpy()
        # A copy, since SciPy may sort the entries where they lie.
        by_number = sparse.csr_array((liked.data.copy(), columns, liked.indptr), (liked.shape[0], len(numbers)))
        return self.trends.peers(by_number, most, power)

    def liked_by(self, peers: sparse.csr_array, half_life: float) -> sparse.coo_array:
        """[n, items], in which an entry may repeat."""
        return self.trends.liked_by(peers, half_life, self.catalogue.numbers.rows, len(self.catalogue))

    def liked_on_occasions(self, items: sparse.csr_array) -> sparse.coo_array:
        """`Trends.liked_on_occasions` for each row of weights [n, items]. An entry may repeat."""
        numbers, parts = self.catalogue.numbers, [(np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        for user in np.flatnonzero(np.diff(items.indptr)):
            own = slice(items.indptr[user], items.indptr[user + 1])
            liked, shares = self.trends.liked_on_occasions(
                numbers.by_row.gather(items.indices[own]).numpy(), items.data[own]
            )
            parts.append((shares, np.full(len(liked), user), numbers.rows(liked)))
        shares, users, rows = map(np.concatenate, zip(*parts, strict=True))
        return sparse.coo_array((shares * (rows >= 0), (users, rows.clip(min=0))), items.shape)

    @cached_property
    def _of_all(self) -> Standing:
        return Standing(self.catalogue, self.trends, self.at, self.published, None)
