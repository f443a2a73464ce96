"""The trained items' values of each attribute, sorted, so that a condition reads only the items that pass it."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysys.data.attributes import values_by_name
from raysys.items.filters import ORDERS, Condition, number_in

TEXT_ORDERS = {"lt": pc.less, "lte": pc.less_equal, "gt": pc.greater, "gte": pc.greater_equal}
SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "values": pa.large_list(pa.large_string()),  # distinct, in `_order`
        "numbers": pa.large_list(pa.float64()),  # that they stand for, or NaN
        "starts": pa.large_list(pa.int64()),  # of each one's rows, and then their end
        "rows": pa.large_list(pa.int32()),
    }
)


def attribute_table(items: Iterable[tuple[int, Mapping[str, object]]]) -> pa.Table:
    """A row for each attribute, from the items' rows and fields."""
    holders: dict[str, dict[str, array[int]]] = defaultdict(lambda: defaultdict(partial(array, "i")))
    for row, fields in items:
        for name, values in values_by_name(fields).items():
            for value in values:
                holders[name][value].append(row)
    return pa.Table.from_pylist([_sorted(name, by_value) for name, by_value in holders.items()], SCHEMA)


def _sorted(name: str, by_value: dict[str, array[int]]) -> dict[str, object]:
    is_text, numbers, values = zip(*sorted(map(_order, by_value)), strict=True)
    return {
        "name": name,
        "values": values,
        "numbers": np.where(is_text, np.nan, numbers),
        "starts": np.cumsum([0, *(len(by_value[value]) for value in values)]),
        "rows": np.fromiter(chain.from_iterable(by_value[value] for value in values), np.int32),
    }


def _order(value: str) -> tuple[bool, float, str]:
    """Numbers come first."""
    number = number_in(value)
    return (True, 0.0, value) if number is None or math.isnan(number) else (False, number, value)


class TrainedValues:
    def __init__(self, table: pa.Table, place: int) -> None:
        """Of the attribute at that `place` of an `attribute_table`."""
        self._values = table["values"][place].values
        self._numbers, self._starts, self.rows = (
            table[column][place].values.to_numpy() for column in ("numbers", "starts", "rows")
        )

    def matching(self, condition: Condition) -> np.ndarray:
        """The rows with a value that is within the condition's bound, or else among its values. They may repeat."""
        edges = np.flatnonzero(np.diff(self._passing(condition), prepend=False, append=False))
        runs = self._starts[edges].reshape(-1, 2).tolist()
        return np.concatenate([self.rows[:0], *(self.rows[start:stop] for start, stop in runs)])

    def non_numbers(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each with its rows."""
        for place in range(self._numbers.searchsorted(np.nan), len(self._values)):
            yield self._values[place].as_py(), self.rows[self._starts[place] : self._starts[place + 1]]

    def _passing(self, condition: Condition) -> np.ndarray:
        """[values]."""
        if condition.test not in ORDERS:
            is_named = np.zeros(len(self._values), bool)
            for value in condition.values:
                place = bisect_left(self._values, _order(value), key=lambda it: _order(it.as_py()))
                is_named[place : place + 1] |= self._values[place : place + 1].to_pylist() == [value]
            return is_named
        if (bound := number_in(condition.values[0])) is None:
            return TEXT_ORDERS[condition.test](self._values, condition.values[0]).to_numpy(zero_copy_only=False)
        return ORDERS[condition.test](self._numbers, bound)
