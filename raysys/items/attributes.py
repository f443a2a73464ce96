"""Finding the items whose attributes pass a condition."""

from array import array
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from raysys.data.attributes import values_by_name
from raysys.data.columns import plain
from raysys.errors import InputError
from raysys.items.filters import Condition
from raysys.items.later_values import LaterValues
from raysys.items.trained_values import TrainedValues

Fields = Mapping[str, object]

REMEMBERED = 16  # conditions, with the trained items that pass each


class AttributeIndex:
    """What has been put for a row prevails over its trained values, and is indexed when a condition first names it."""

    def __init__(self, trained: Callable[[], pa.Table], size: int) -> None:
        """`trained` gives the `attribute_table` of the first `size` rows."""
        self._table, self._size = trained, size
        self._places = cache(lambda: {name: place for place, name in enumerate(trained()["name"].to_pylist())})
        self._matching_trained = lru_cache(REMEMBERED)(self._find_trained)
        self._later: dict[int, Fields] = {}  # by row
        self._later_names, self._replaced = set[str](), array("q")
        self._indexed: dict[str, LaterValues] = {}

    def put(self, row: int, fields: Fields) -> None:
        if row < self._size and row not in self._later:
            self._replaced.append(row)
        self._later[row] = fields
        self._later_names.update(map(plain, fields))
        by_name = values_by_name(fields, self._indexed)
        for name, values in self._indexed.items():
            values.put(row, by_name.get(name, []))

    def passing(self, condition: Condition, size: int) -> np.ndarray:
        """[size]. An item that lacks the attribute passes only `ne`."""
        matching = np.zeros(size, bool)
        matching[: self._size] = self._matching_trained(condition)
        matching.put(self._replaced, False)
        matching.put(self._later_values(condition.name).matching(condition), True)
        return ~matching if condition.test == "ne" else matching

    def put_for(self, row: int) -> Fields | None:
        return self._later.get(row)

    def require(self, name: str, option: str) -> None:
        trained = self._trained_values(plain(name))
        if not (trained and self._any_as_trained(trained.rows)) and not self._later_values(plain(name)):
            raise InputError(
                f"{option}: no item has the attribute {name[:60]!r}; attributes are columns of the items table"
            )

    def check(self, condition: Condition) -> None:
        """Refuse what is far likelier a slip than a wish."""
        self.require(condition.name, "where")
        if condition.bounds_numbers and (value := next(self._unreadable(condition), None)):
            raise InputError(f"where: the {condition.name} {value!r} is not a plain number, like 1249.5")

    def _find_trained(self, condition: Condition) -> np.ndarray:
        matching = np.zeros(self._size, bool)
        if trained := self._trained_values(condition.name):
            matching[trained.matching(condition)] = True
        return matching

    def _unreadable(self, condition: Condition) -> Iterator[str]:
        """Of the values that some item has now."""
        if trained := self._trained_values(condition.name):
            for value, rows in trained.non_numbers():
                if condition.cannot_read(value) and self._any_as_trained(rows):
                    yield value
        yield from filter(condition.cannot_read, self._later_values(condition.name).non_numbers())

    def _any_as_trained(self, rows: np.ndarray) -> bool:
        return any(row not in self._later for row in rows)

    def _trained_values(self, name: str) -> TrainedValues | None:
        return TrainedValues(self._table(), self._places()[name]) if name in self._places() else None

    def _later_values(self, name: str) -> LaterValues:
        if name in self._later_names and name not in self._indexed:
            by_row = ((row, values_by_name(self._later[row], [name]).get(name, [])) for row in sorted(self._later))
            self._indexed[name] = LaterValues(by_row)
        return self._indexed.get(name) or LaterValues([])
