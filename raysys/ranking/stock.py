"""Which items a shop's rules admit: those that are neither removed nor expired, and whose attributes pass a filter."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from raysys.data.attributes import values_of
from raysys.data.columns import plain
from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.ranking.filters import ORDERS, Condition


class Stock:
    """One entry for each row of the catalogue."""

    def __init__(self, items: Sequence[ItemPatch]) -> None:
        self.expires = np.array([_listed_until(item) for item in items])
        self.fields = {row: item.fields for row, item in enumerate(items) if not item.removed}
        self._holders: dict[str, dict[str, set[int]]] = {}  # the rows with each value, of names that were asked for
        self._names = {plain(name) for name in set().union(*self.fields.values())}

    def check(self, where: Sequence[Condition]) -> None:
        """Refuse what is far likelier a slip than a wish."""
        for condition in where:
            if not (values := self._holders_of(condition.name)):
                cause = "attributes are columns of the items table"
                raise InputError(f"where: no item has the attribute {condition.name!r}; {cause}")
            if value := next(filter(condition.cannot_read, values), None):
                raise InputError(f"where: the {condition.name} {value!r} is not a plain number, like 1249.5")

    def put(self, row: int, item: ItemPatch) -> None:
        self.clear(row)
        self.fields[row] = item.fields
        self._names.update(map(plain, item.fields))
        for holders, value in self._indexed(item.fields):
            holders.setdefault(value, set()).add(row)
        if row >= len(self.expires):
            self.expires = np.append(self.expires, np.full(row + 1024 - len(self.expires), math.inf))
        self.expires[row] = _listed_until(item)

    def clear(self, row: int) -> None:
        for holders, value in self._indexed(self.fields.pop(row, {})):
            holders.get(value, set()).discard(row)
            if not holders.get(value):
                holders.pop(value, None)

    def admitted(self, where: Sequence[Condition], size: int) -> np.ndarray:
        """[size]. An item that lacks an attribute passes only `ne`."""
        admitted = np.ones(size, bool)
        admitted[: len(self.expires)] = self.expires[:size] > time.time()
        for condition in where:
            holders, matching = self._holders_of(condition.name), np.zeros(size, bool)
            values = filter(condition.within_bound, holders) if condition.test in ORDERS else condition.values
            matching[list(set().union(*(holders.get(value, ()) for value in values)))] = True
            admitted &= ~matching if condition.test == "ne" else matching
        return admitted

    def _indexed(self, fields: Mapping[str, object]) -> Iterator[tuple[dict[str, set[int]], str]]:
        for name, cell in fields.items():
            if (holders := self._holders.get(plain(name))) is not None:
                yield from ((holders, value) for value in values_of(cell))

    def _holders_of(self, name: str) -> dict[str, set[int]]:
        if name in self._names and name not in self._holders:
            holders = defaultdict(set)
            for row, fields in self.fields.items():
                for cell in (cell for spelling, cell in fields.items() if plain(spelling) == name):
                    for value in values_of(cell):
                        holders[value].add(row)
            self._holders[name] = dict(holders)
        return self._holders.get(name, {})


def _listed_until(item: ItemPatch) -> float:
    if item.removed:
        return -math.inf
    return math.inf if item.expires is None else item.expires
