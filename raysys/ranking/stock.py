"""Which items a shop's rules admit: those that have not expired, and whose attributes pass a filter."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from raysys.data.attributes import Attributes, ItemFacts, attributes_of
from raysys.data.columns import plain
from raysys.errors import InputError
from raysys.ranking.filters import ORDERS, Condition


class Stock:
    """One entry for each row of the catalogue."""

    def __init__(self, trained: ItemFacts) -> None:
        self.trained, self.expires = trained, np.array(trained.expires)
        self.attributes: dict[int, Attributes] = dict(enumerate(trained.attributes))
        self._holders: dict[str, dict[str, set[int]]] = {}  # the rows with each value, of names that were asked for

    def check(self, where: Sequence[Condition]) -> None:
        """Refuse what is far likelier a slip than a wish."""
        for condition in where:
            if not (values := self._holders_of(condition.name)):
                cause = "attributes are columns of the items table"
                raise InputError(f"where: no item has the attribute {condition.name!r}; {cause}")
            if value := next(filter(condition.cannot_read, values), None):
                raise InputError(f"where: the {condition.name} {value!r} is not a plain number, like 1249.5")

    def put(self, row: int, fields: Mapping[str, object], expires: float | None) -> None:
        """`fields` lie over what training knew of the item, and a null hides its namesake."""
        self.clear(row)
        is_trained, given = row < len(self.trained.expires), set(map(plain, fields))
        kept = self.trained.attributes[row] if is_trained else {}
        self.attributes[row] = {name: kept[name] for name in kept.keys() - given} | attributes_of(fields)
        for name in self._holders.keys() & self.attributes[row].keys():
            for value in self.attributes[row][name]:
                self._holders[name].setdefault(value, set()).add(row)
        if row >= len(self.expires):
            self.expires = np.append(self.expires, np.full(row + 1024 - len(self.expires), math.inf))
        usual = self.trained.expires[row] if is_trained else math.inf
        self.expires[row] = usual if expires is None else expires

    def clear(self, row: int) -> None:
        for name, values in self.attributes.pop(row, {}).items():
            for value in set(values) if name in self._holders else ():
                self._holders[name][value].discard(row)
                if not self._holders[name][value]:
                    del self._holders[name][value]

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

    def _holders_of(self, name: str) -> dict[str, set[int]]:
        if name not in self._holders:
            holders = defaultdict(set)
            for row, attributes in self.attributes.items():
                for value in attributes.get(name, ()):
                    holders[value].add(row)
            if holders:
                self._holders[name] = dict(holders)
        return self._holders.get(name, {})
