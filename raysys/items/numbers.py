"""Likes know an item by a number that stays its own, also before it is posted and after it is removed."""

import copy

import numpy as np
import torch

from raysys.items.columns import Column
from raysys.items.trained import TrainedItems


class ItemNumbers:
    """A trained item's is its row."""

    def __init__(self, trained: TrainedItems) -> None:
        self._trained, self._later = trained, dict[str, int]()
        self.by_row = Column(torch.arange(len(trained)))
        self._row_by_number = Column(self.by_row.base)

    def __len__(self) -> int:
        return len(self._trained) + len(self._later)

    def of(self, item: str) -> int:
        """An unknown item gets the next."""
        row = self._trained.rows.get(item)
        return self._later.setdefault(item, len(self)) if row is None else row

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """-1 for an item that has none."""
        rows, later = numbers.copy(), np.flatnonzero(numbers >= len(self._trained))
        rows[later] = -1
        placed = later[numbers[later] < len(self._row_by_number)]
        rows[placed] = self._row_by_number.gather(numbers[placed]).numpy()
        return rows

    def give_row(self, item: str, row: int) -> None:
        number = self.of(item)
        while (unplaced := len(self._row_by_number)) <= number:
            self._row_by_number.add_row()
            self._row_by_number.put(unplaced, -1)
        self.by_row.put(row, number)
        self._row_by_number.put(number, row)

    def take_row(self, item: str) -> None:
        self._row_by_number.put(self.of(item), -1)

    def view(self) -> ItemNumbers:
        """Of the same rows. The numbers that it gives out are its own."""
        view = copy.copy(self)
        view._later = dict(self._later)
        return view
