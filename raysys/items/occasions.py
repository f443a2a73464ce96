"""What was liked on one occasion: by one user, on one day. In a log without times, by one user."""

from collections.abc import Sequence

import numpy as np

from raysys.items.likes import Likes
from raysys.platform.rows import spans

NEWEST = 512  # occasions of an item, that are looked at


class Occasions:
    """Of a stretch of the site's likes."""

    def __init__(self, likes: Likes) -> None:
        keys = likes.occasions
        by_item, by_key = likes.item.argsort(kind="stable"), keys.argsort(kind="stable")
        self._items, self._keys_by_item, self._times_by_item = likes.item[by_item], keys[by_item], likes.time[by_item]
        self._keys, self._items_by_key = keys[by_key], likes.item[by_key]

    def of_item(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Their keys and times, oldest first."""
        own = slice(*self._items.searchsorted(np.array([number, number + 1], self._items.dtype)))
        return self._keys_by_item[own][-NEWEST:], self._times_by_item[own][-NEWEST:]

    def items_of(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each like on those occasions: its place in `keys`, and its item's number."""
        edges = np.stack([self._keys.searchsorted(keys, side) for side in ("left", "right")], 1).ravel()
        owners, places = spans(edges, np.arange(0, len(edges), 2))
        return owners, self._items_by_key[places]


def newest_occasions(stretches: Sequence[Occasions], number: int) -> tuple[np.ndarray, np.ndarray]:
    """An item's keys and times, however the likes are divided into consecutive `stretches`."""
    keys, times = (np.concatenate(it)[-NEWEST:] for it in zip(*(own.of_item(number) for own in stretches), strict=True))
    return keys, times


def liked_on(stretches: Sequence[Occasions], keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    owners, numbers = map(np.concatenate, zip(*(own.items_of(keys) for own in stretches), strict=True))
    return owners, numbers
