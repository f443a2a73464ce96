"""The catalogue's ids and texts. Those of trained items stay in Arrow's columns, and not in Python's objects."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from raysys.platform.ranges import slices

UNPACKED_AT_ONCE = 1 << 14


class Strings(Sequence[str]):
    """By row: a base, which may be memory-mapped, with the changes and the rows that came later."""

    def __init__(self, base: pa.Array) -> None:
        self._base, self._changed, self._later = base, dict[int, str](), list[str]()

    def __len__(self) -> int:
        return len(self._base) + len(self._later)

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        if isinstance(chosen := range(len(self))[row], range):
            return [self[it] for it in chosen]
        if chosen >= len(self._base):
            return self._later[chosen - len(self._base)]
        return self._changed[chosen] if chosen in self._changed else self._base[chosen].as_py()

    def __iter__(self) -> Iterator[str]:
        base = chain.from_iterable(self._base[rows].to_pylist() for rows in slices(len(self._base), UNPACKED_AT_ONCE))
        return chain((self._changed.get(row, text) for row, text in enumerate(base)), self._later)

    def take(self, rows: np.ndarray) -> pa.Array:
        is_later = (rows >= len(self._base)) | np.isin(rows, list(self._changed))
        later = pa.array([self[row] for row in rows[is_later].tolist()], self._base.type)
        return pc.replace_with_mask(self._base.take(pa.array(rows, mask=is_later)), pa.array(is_later), later)

    def add_row(self) -> None:
        self._later.append("")

    def put(self, row: int, text: str) -> None:
        if row < len(self._base):
            self._changed[row] = text
        else:
            self._later[row - len(self._base)] = text


class RowsById:
    """Finds ids by a binary search of their hashes."""

    def __init__(self, ids: pa.Array, keys: np.ndarray, rows: np.ndarray) -> None:
        """The `keys` and their `rows` are from `sorted_keys`."""
        self._ids, self._keys, self._rows = ids, keys.data, rows.data

    def get(self, item: str) -> int | None:
        place = bisect_left(self._keys, key := _key(item))
        while place < len(self._keys) and self._keys[place] == key:  # more than once only where two ids share a hash
            if self._ids[self._rows[place]].as_py() == item:
                return self._rows[place]
            place += 1
        return None


def sorted_keys(ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """With the row of each. They are part of the model's format."""
    keys = np.fromiter(map(_key, ids), np.uint64, len(ids))
    rows = keys.argsort(kind="stable")
    return keys[rows], rows.astype(np.int32)


def _key(item: str) -> int:
    return xxh3_64_intdigest(item.encode(errors="backslashreplace"))
