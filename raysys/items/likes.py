"""The site's newest likes, in order of time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysys.data.instants import DAY
from raysys.data.keys import mix

KEPT = 1 << 20  # likes; trends and peers know nothing of older ones
WINDOWS = 160  # that a log is as long as, unless its items are short-lived or it is huge
LIFETIMES = 10  # in a window, at most
SHORTEST, LONGEST = 8, KEPT // 256  # windows, in likes
FEW_ARRIVALS = 32


class Likes(NamedTuple):
    """A user counts once a day for an item, so nobody makes a trend alone."""

    user: np.ndarray  # `user_keys`
    item: np.ndarray  # the catalogue's number for it
    time: np.ndarray
    is_news: np.ndarray  # whether it came after training

    @classmethod
    def of(cls, user: np.ndarray, item: np.ndarray, time: np.ndarray, *, is_news: bool) -> Likes:
        """Those without a time are the oldest."""
        likes = cls(user, item.astype(np.int32), np.nan_to_num(time), np.full(len(user), is_news))
        return cls.merged([likes])

    @classmethod
    def merged(cls, parts: Sequence[Likes]) -> Likes:
        """The result does not depend on the order in which the likes arrived."""
        likes = cls(*map(np.concatenate, zip(*parts, strict=True)))
        likes = likes.where(np.lexsort((likes.is_news, likes.pairs, likes.time)))
        return likes.where(are_first(likes.visits))

    def where(self, chosen: np.ndarray | slice) -> Likes:
        return Likes(*(column[chosen] for column in self))

    @property
    def pairs(self) -> np.ndarray:
        """A key for each like's user and item."""
        return mix(self.user ^ mix(self.item))

    @property
    def occasions(self) -> np.ndarray:
        """A key for each like's user and day."""
        return mix(self.user + self._days)

    @property
    def _days(self) -> np.ndarray:
        return (self.time // DAY).astype(np.int64).view(np.uint64)

    @property
    def visits(self) -> np.ndarray:
        """A key for each like's user, item and day."""
        return mix(self.pairs + self._days)


NO_LIKES = Likes(np.zeros(0, np.uint64), np.zeros(0, np.int32), np.zeros(0), np.zeros(0, bool))


class Pace(NamedTuple):
    """A log's time scale. Time is counted in the site's likes, so a night, a quiet week or a pause takes none."""

    window: float = LONGEST  # likes: how far ahead a list has to be right
    seconds: float = DAY  # that a window took
    span: float = DAY  # seconds from the log's first like to its last
    arrivals: float = np.inf  # the most new items in a window, with room to spare

    @classmethod
    def of(cls, likes: Likes, total: int) -> Pace:
        """`likes` are the newest of a `total`."""
        likes = likes.where(likes.time > 0)
        if not len(likes.time):
            return cls()
        _, first, item = np.unique(likes.item, return_index=True, return_inverse=True)
        lifetime = np.median(np.arange(len(item)) - first[item])
        window = float(np.clip(min(total / WINDOWS, LIFETIMES * lifetime), SHORTEST, LONGEST))
        newer_half = likes.time[len(item) // 2 :]
        seconds = max(1.0, np.ptp(newer_half) * window / len(newer_half))
        arrivals = np.bincount((first[first >= len(item) // 2] // window).astype(int), minlength=1).max()
        return cls(window, seconds, max(1.0, np.ptp(likes.time)), max(FEW_ARRIVALS, 2.0 * arrivals))


def are_first(keys: np.ndarray) -> np.ndarray:
    """Whether each key is the first of its value."""
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return is_first
