"""Finding the items whose attributes pass a condition."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from raysys.data.attributes import values_of
from raysys.data.columns import plain
from raysys.errors import InputError
from raysys.items.filters import ORDERS, Condition

Fields = Mapping[str, object]
RowsByValue = dict[str, set[int]]


class AttributeIndex:
    """An attribute is indexed when a condition first names it."""

    def __init__(self, fields: Mapping[int, Fields]) -> None:
        """`fields` are by catalogue row."""
        self.fields = dict(fields)
        self._names = {plain(name) for name in set().union(*self.fields.values())}
        self._indexed: dict[str, RowsByValue] = {}

    def put(self, row: int, fields: Fields) -> None:
        self.clear(row)
        self.fields[row] = fields
        self._names.update(map(plain, fields))
        for rows_by_value, value in self._entries(fields):
            rows_by_value.setdefault(value, set()).add(row)

    def clear(self, row: int) -> None:
        for rows_by_value, value in self._entries(self.fields.pop(row, {})):
            rows_by_value.get(value, set()).discard(row)
            if not rows_by_value.get(value):
                rows_by_value.pop(value, None)

    def passing(self, condition: Condition, size: int) -> np.ndarray:
        """[size]. An item that lacks the attribute passes only `ne`."""
        rows_by_value = self._rows_by_value(condition.name)
        values = filter(condition.within_bound, rows_by_value) if condition.test in ORDERS else condition.values
        matching = np.zeros(size, bool)
        matching[list(set().union(*(rows_by_value.get(value, ()) for value in values)))] = True
        return ~matching if condition.test == "ne" else matching

    def check(self, condition: Condition) -> None:
        """Refuse what is far likelier a slip than a wish."""
        if not (values := self._rows_by_value(condition.name)):
            cause = "attributes are columns of the items table"
            raise InputError(f"where: no item has the attribute {condition.name!r}; {cause}")
        if value := next(filter(condition.cannot_read, values), None):
            raise InputError(f"where: the {condition.name} {value!r} is not a plain number, like 1249.5")

    def _entries(self, fields: Fields) -> Iterator[tuple[RowsByValue, str]]:
        """Each value of the indexed attributes, with its attribute's index."""
        for name, cell in fields.items():
            if (rows_by_value := self._indexed.get(plain(name))) is not None:
                yield from ((rows_by_value, value) for value in values_of(cell))

    def _rows_by_value(self, name: str) -> RowsByValue:
        if name in self._names and name not in self._indexed:
            rows_by_value = defaultdict(set)
            for row, fields in self.fields.items():
                for cell in (cell for spelling, cell in fields.items() if plain(spelling) == name):
                    for value in values_of(cell):
                        rows_by_value[value].add(row)
            self._indexed[name] = dict(rows_by_value)
        return self._indexed.get(name, {})
