"""Which later items have which values of one attribute, in arrays that a condition reads at once."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from raysys.items.filters import ORDERS, Condition, number_in

GONE = 0  # the code of an entry whose item no longer has that value
LEAST_GONE = 1024  # entries, before they are cleared away


class LaterValues:
    """An entry is a row and the code of one of its values."""

    def __init__(self, by_row: Iterable[tuple[int, Sequence[str]]]) -> None:
        """In order of row."""
        self._rows, self._codes, self._gone = array("i"), array("i"), 0
        self._values, self._numbers, self._code_of = [""], array("d", [np.nan]), dict[str, int]()
        for row, values in by_row:
            self._append(row, values)
        self._in_order, self._later = len(self._rows), dict[int, slice]()

    def put(self, row: int, values: Sequence[str]) -> None:
        """In place of those that the row had."""
        self._drop(row)
        if values:
            self._later[row] = slice(len(self._rows), len(self._rows) + len(values))
            self._append(row, values)
        if self._gone > max(LEAST_GONE, len(self._rows) // 2):
            self._compact()

    def __len__(self) -> int:
        """The entries that hold now."""
        return len(self._rows) - self._gone

    def non_numbers(self) -> list[str]:
        """The values that some item has now, and that are no number."""
        is_held = np.zeros(len(self._values), bool)
        is_held.put(self._codes, True)
        return [self._values[code] for code in np.flatnonzero(is_held & np.isnan(self._numbers)) if code != GONE]

    def matching(self, condition: Condition) -> np.ndarray:
        """The rows with a value that is within the condition's bound, or else among its values. They may repeat."""
        if condition.test not in ORDERS:
            by_code = np.zeros(len(self._values), bool)
            by_code[[self._code_of.get(value, GONE) for value in condition.values]] = True
        elif (bound := number_in(condition.values[0])) is None:
            by_code = ORDERS[condition.test](np.array(self._values, object), condition.values[0])
        else:
            by_code = ORDERS[condition.test](np.asarray(self._numbers), bound)
        by_code[GONE] = False
        return np.asarray(self._rows).take(np.flatnonzero(by_code.take(self._codes)))

    def _append(self, row: int, values: Sequence[str]) -> None:
        for value in values:
            if value not in self._code_of:
                self._code_of[value] = len(self._values)
                self._values.append(value)
                self._numbers.append(np.nan if (number := number_in(value)) is None else number)
            self._rows.append(row)
            self._codes.append(self._code_of[value])

    def _drop(self, row: int) -> None:
        in_order = np.asarray(self._rows)[: self._in_order]
        own = self._later.pop(row, None) or slice(*in_order.searchsorted(np.array([row, row + 1], in_order.dtype)))
        codes = np.asarray(self._codes)[own]
        self._gone += int(np.count_nonzero(codes))
        codes[:] = GONE

    def _compact(self) -> None:
        rows, codes = np.array(self._rows), np.array(self._codes)
        kept = np.flatnonzero(codes)
        kept = kept[rows[kept].argsort(kind="stable")]
        used, codes = np.unique(np.concatenate([codes[kept], [GONE]]), return_inverse=True)
        self._rows, self._codes = array("i", rows[kept].tolist()), array("i", codes[:-1].tolist())
        self._values = [self._values[code] for code in used.tolist()]
        self._numbers = array("d", np.asarray(self._numbers)[used].tolist())
        self._code_of = {value: code for code, value in enumerate(self._values) if code != GONE}
        self._gone, self._in_order, self._later = 0, len(kept), {}
