"""A column of numbers that finds its largest without reading them all."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from raysys.items.columns import Column

UNSORTED = 2048  # changed rows, from which all are sorted again

Admits = Callable[[np.ndarray], np.ndarray]  # whether each of some items may be listed


def first_admitted(rows: np.ndarray, admits: Admits, count: int) -> np.ndarray:
    """It reads about as far as it must."""
    found, start, size = [rows[:0]], 0, 2 * count
    while start < len(rows) and sum(map(len, found)) < count:
        some = rows[start : start + size]
        found.append(some[admits(some)])
        start, size = start + size, 2 * size
    return np.concatenate(found)[:count]


class SortedColumn(Column):
    """NaN is the least. It is sorted when first asked, and rows that change after that are kept apart."""

    def __init__(self, base: Tensor) -> None:
        super().__init__(base)
        self._order, self._keys, self._changed = np.zeros(0, np.int32), np.zeros(0), set[int]()

    def add_row(self) -> None:
        self._changed.add(len(self))
        super().add_row()

    def put(self, row: int, value: np.ndarray | float) -> None:
        self._changed.add(row)
        super().put(row, value)

    def largest(self, admitted: np.ndarray, count: int) -> np.ndarray:
        """The `count` largest of the rows that are `admitted` [items], in order."""
        if len(changed := self._sorted_but_for()):
            admitted, changed = admitted.copy(), changed[admitted[changed]]
            admitted[changed] = False
        rows = np.append(first_admitted(self._order, admitted.take, count), changed)
        return rows[np.argsort(-self.gather(rows).numpy(), kind="stable")[:count]]

    def sample_from(self, least: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        """About `most` of the rows whose value is at `least` that, or all of them, and how many each stands for."""
        changed = self._sorted_but_for()
        end = int(self._keys.searchsorted(-least, "right"))
        step = 1 + end // most
        rows, changed = np.setdiff1d(self._order[:end:step], changed), changed[self.gather(changed).numpy() >= least]
        return np.append(rows, changed), np.repeat([step, 1], [len(rows), len(changed)])

    def _sorted_but_for(self) -> np.ndarray:
        """The rows whose place in the order is out of date."""
        if not len(self._order) or len(self._changed) >= UNSORTED:
            # Most rows are in order already, which a stable sort turns to account.
            rows = np.append(self._order, np.arange(len(self._order), len(self), dtype=np.int32))
            keys = -self.whole().numpy()[rows]
            order = keys.argsort(kind="stable")
            self._order, self._keys, self._changed = rows[order], keys[order], set()
        return np.fromiter(self._changed, np.int64)
