"""Finding the items whose attributes pass a condition."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from raysys.data.attributes import values_of
from raysys.data.columns import plain
from raysys.errors import InputError
from raysys.items.attribute_values import AttributeValues
from raysys.items.filters import Condition

Fields = Mapping[str, object]


class AttributeIndex:
    """An attribute is indexed when a condition first names it."""

    def __init__(self, trained: Callable[[], Iterable[tuple[int, Fields]]]) -> None:
        """`trained` gives rows and their fields, in order. They are read again for each attribute, and not kept."""
        self._trained = trained
        self._later: dict[int, Fields] = {}  # by row
        self._names = set(map(plain, {name for _, fields in trained() for name in fields}))
        self._indexed: dict[str, AttributeValues] = {}

    def put(self, row: int, fields: Fields) -> None:
        self._later[row] = fields
        self._names.update(cells := _by_name(fields))
        for name, values in self._indexed.items():
            values.put(row, _values(cells, name))

    def passing(self, condition: Condition, size: int) -> np.ndarray:
        """[size]. An item that lacks the attribute passes only `ne`."""
        matching = np.zeros(size, bool)
        matching.put(self._values_of(condition.name).matching(condition), True)
        return ~matching if condition.test == "ne" else matching

    def check(self, condition: Condition) -> None:
        """Refuse what is far likelier a slip than a wish."""
        if not (values := self._values_of(condition.name)):
            cause = "attributes are columns of the items table"
            raise InputError(f"where: no item has the attribute {condition.name!r}; {cause}")
        if condition.bounds_numbers and (value := next(filter(condition.cannot_read, values.non_numbers()), None)):
            raise InputError(f"where: the {condition.name} {value!r} is not a plain number, like 1249.5")

    def _values_of(self, name: str) -> AttributeValues:
        if name in self._names and name not in self._indexed:
            values = AttributeValues((row, _values(_by_name(fields), name)) for row, fields in self._trained())
            for row, fields in self._later.items():
                values.put(row, _values(_by_name(fields), name))
            self._indexed[name] = values
        return self._indexed.get(name, AttributeValues([]))


def _by_name(fields: Fields) -> dict[str, list[object]]:
    """The cells under each spelling of a name."""
    cells: dict[str, list[object]] = {}
    for spelling, cell in fields.items():
        cells.setdefault(plain(spelling), []).append(cell)
    return cells


def _values(cells: dict[str, list[object]], name: str) -> list[str]:
    return [value for cell in cells.get(name, ()) for value in values_of(cell)]
