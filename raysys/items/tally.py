"""What a stretch of the site's likes adds up to, for each item and for each of its users."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from raysys.items.likes import Likes, are_first

HALF_LIVES = (0.25, 1.0, 4.0, 16.0, 64.0, np.inf)  # in windows
SEASON = 16.0  # the one of them by which `experience` fades


class Tally:
    """A stretch that follows an `earlier` one goes on with its users' numbers, and knows which pairs it had."""

    def __init__(self, likes: Likes, window: float, earlier: Tally | None = None) -> None:
        self.likes, self.window, self.earlier = likes, window, earlier
        self.items = int(likes.item.max(initial=-1)) + 1
        self._by_user: dict[float, sparse.csr_array] = {}

    def __len__(self) -> int:
        return len(self.likes.time)

    def later_than(self, times: np.ndarray) -> np.ndarray:
        """How many of its likes came after each time."""
        return len(self) - self.likes.time.searchsorted(times, "right")

    def fading(self, likes_since: np.ndarray | int, half_life: float) -> np.ndarray:
        return np.exp2(-np.asarray(likes_since) / (half_life * self.window))

    @cached_property
    def momentum(self) -> np.ndarray:
        """[HALF_LIVES, items]: the faded likes, at the stretch's end."""
        return np.stack([np.bincount(self.likes.item, self.fading(self._since, it), self.items) for it in HALF_LIVES])

    @cached_property
    def experience(self) -> np.ndarray:
        """[items]: the faded likes, each times the log of how many items its user had liked by then."""
        user = self.users[1]
        added_here = np.bincount(user[self.is_new_pair], minlength=self.user_count)
        so_far = (self.sizes - added_here)[user] + pd.Series(self.is_new_pair).groupby(user).cumsum().to_numpy()
        return np.bincount(self.likes.item, self.fading(self._since, SEASON) * np.log1p(so_far), self.items)

    @cached_property
    def news(self) -> np.ndarray:
        """[items]: the users who first liked each after training."""
        return np.bincount(self.likes.item[self.is_new_pair & self.likes.is_news], minlength=self.items)

    @cached_property
    def comebacks(self) -> np.ndarray:
        """[items]: the likes by users who had liked each on an earlier day."""
        return np.bincount(self.likes.item[~self.is_new_pair], minlength=self.items)

    @cached_property
    def first_times(self) -> np.ndarray:
        """[items], and NaN for one without a like."""
        times = np.full(self.items, np.nan)
        np.fmin.at(times, self.likes.item, self.likes.time)
        return times

    @cached_property
    def is_new_pair(self) -> np.ndarray:
        is_first = are_first(self.likes.pairs)
        return is_first & (_places(self.earlier.pairs, self.likes.pairs) < 0) if self.earlier else is_first

    @cached_property
    def pairs(self) -> np.ndarray:
        return np.sort(self.likes.pairs)

    @cached_property
    def visits(self) -> np.ndarray:
        return np.sort(self.likes.visits)

    def lacks(self, likes: Likes) -> np.ndarray:
        return _places(self.visits, likes.visits) < 0

    @cached_property
    def users(self) -> tuple[np.ndarray, np.ndarray]:
        """Its distinct users' keys, and the number of each like's user."""
        keys, own = np.unique(self.likes.user, return_inverse=True)
        if not self.earlier:
            return keys, own
        known = self.earlier.users[0]
        numbers = _places(known, keys)
        return keys, np.where(numbers >= 0, numbers, len(known) + np.arange(len(keys)))[own]

    @property
    def user_count(self) -> int:
        """More than any user's number."""
        return len(self.users[0]) + (self.earlier.user_count if self.earlier else 0)

    @cached_property
    def likers(self) -> sparse.csr_array:
        """[items, users], with a 1 for each pair that is new in this stretch."""
        items, users = self.likes.item[self.is_new_pair], self.users[1][self.is_new_pair]
        return sparse.csr_array((np.ones(len(items), np.float32), (items, users)), (self.items, self.user_count))

    def by_user(self, half_life: float) -> sparse.csr_array:
        """[users, items]: the faded likes, at the stretch's end."""
        if half_life not in self._by_user:
            weights, places = self.fading(self._since, half_life).astype(np.float32), (self.users[1], self.likes.item)
            self._by_user[half_life] = sparse.csr_array((weights, places), (self.user_count, self.items))
        return self._by_user[half_life]

    @cached_property
    def sizes(self) -> np.ndarray:
        """[users]: how many items each has liked, here and earlier."""
        sizes = np.bincount(self.likers.indices, minlength=self.user_count)
        if self.earlier:
            sizes[: self.earlier.user_count] += self.earlier.sizes
        return sizes

    @cached_property
    def _since(self) -> np.ndarray:
        return self.later_than(self.likes.time)


def _places(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of each wanted key among the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
