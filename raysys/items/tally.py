"""What a stretch of the site's likes adds up to, for each item and for each of its users."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from raysys.data.keys import places_of
from raysys.items.likes import Likes, are_first
from raysys.items.occasions import Occasions

HALF_LIVES = (0.25, 1.0, 4.0, 16.0, 64.0, np.inf)  # in windows
SEASON = 16.0  # the one of them by which `experience` fades


class Tally:
    """A stretch that follows an `earlier` one goes on with its users' numbers, and knows which pairs it had.

    It has a place for each of its own `items`, and a last one, which stays blank, for any other.
    """

    def __init__(self, likes: Likes, window: float, earlier: Tally | None = None) -> None:
        self.likes, self.window, self.earlier = likes, window, earlier
        self._hottest: dict[float, np.ndarray] = {}
        self._by_user: dict[float, sparse.csr_array] = {}

    def __len__(self) -> int:
        return len(self.likes.time)

    def later_than(self, times: np.ndarray) -> np.ndarray:
        """How many of its likes came after each time."""
        return len(self) - self.likes.time.searchsorted(times, "right")

    def fading(self, likes_since: np.ndarray | int, half_life: float) -> np.ndarray:
        return np.exp2(-np.asarray(likes_since) / (half_life * self.window))

    @cached_property
    def items(self) -> np.ndarray:
        """Their numbers, sorted."""
        return np.unique(self.likes.item)

    @cached_property
    def momentum(self) -> np.ndarray:
        """[HALF_LIVES, items]: the faded likes, at the stretch's end."""
        return np.stack([self._summed(self.fading(self._since, it)) for it in HALF_LIVES])

    @cached_property
    def occasions(self) -> Occasions:
        return Occasions(self.likes)

    def hottest(self, half_life: float) -> np.ndarray:
        """Its items' numbers, by falling momentum."""
        if half_life not in self._hottest:
            self._hottest[half_life] = self.items[np.argsort(-self.momentum[HALF_LIVES.index(half_life), :-1])]
        return self._hottest[half_life]

    @cached_property
    def experience(self) -> np.ndarray:
        """[items]: the faded likes, each times the log of how many items its user had liked by then."""
        user = self.users[1]
        added_here = np.bincount(user[self.is_new_pair], minlength=self.user_count)
        so_far = (self.sizes - added_here)[user] + pd.Series(self.is_new_pair).groupby(user).cumsum().to_numpy()
        return self._summed(self.fading(self._since, SEASON) * np.log1p(so_far))

    @cached_property
    def season_totals(self) -> np.ndarray:
        """Of all items' `experience`, and of their likes that fade as it does."""
        return np.array([self.experience.sum(), self.momentum[HALF_LIVES.index(SEASON)].sum()])

    @cached_property
    def news(self) -> np.ndarray:
        """[items]: the users who first liked each after training."""
        return self._summed(self.is_new_pair & self.likes.is_news)

    @cached_property
    def comebacks(self) -> np.ndarray:
        """[items]: the likes by users who had liked each on an earlier day."""
        return self._summed(~self.is_new_pair)

    @cached_property
    def first_times(self) -> np.ndarray:
        """[items], and NaN for one without a like."""
        times = np.full(len(self.items) + 1, np.nan)
        np.fmin.at(times, self._places, self.likes.time)
        return times

    @cached_property
    def is_new_pair(self) -> np.ndarray:
        is_first = are_first(self.likes.pairs)
        return is_first & (places_of(self.earlier.pairs, self.likes.pairs) < 0) if self.earlier else is_first

    @cached_property
    def pairs(self) -> np.ndarray:
        return np.sort(self.likes.pairs)

    @cached_property
    def visits(self) -> np.ndarray:
        return np.sort(self.likes.visits)

    def lacks(self, likes: Likes) -> np.ndarray:
        return places_of(self.visits, likes.visits) < 0

    @cached_property
    def users(self) -> tuple[np.ndarray, np.ndarray]:
        """Its distinct users' keys, and the number of each like's user."""
        keys, own = np.unique(self.likes.user, return_inverse=True)
        if not self.earlier:
            return keys, own
        known = self.earlier.users[0]
        numbers = places_of(known, keys)
        return keys, np.where(numbers >= 0, numbers, len(known) + np.arange(len(keys)))[own]

    @property
    def user_count(self) -> int:
        """More than any user's number."""
        return len(self.users[0]) + (self.earlier.user_count if self.earlier else 0)

    @cached_property
    def likers(self) -> sparse.csr_array:
        """[items, users], with a 1 for each pair that is new in this stretch."""
        items, users = self._places[self.is_new_pair], self.users[1][self.is_new_pair]
        shape = len(self.items) + 1, self.user_count
        return sparse.csr_array((np.ones(len(items), np.float32), (items, users)), shape)

    def by_user(self, half_life: float) -> sparse.csr_array:
        """[users, items]: the faded likes, at the stretch's end."""
        if half_life not in self._by_user:
            weights, places = self.fading(self._since, half_life).astype(np.float32), (self.users[1], self._places)
            self._by_user[half_life] = sparse.csr_array((weights, places), (self.user_count, len(self.items)))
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

    @cached_property
    def _places(self) -> np.ndarray:
        """Of each like's item."""
        return np.unique(self.likes.item, return_inverse=True)[1].astype(np.int32)

    def _summed(self, of_likes: np.ndarray) -> np.ndarray:
        return np.bincount(self._places, of_likes, len(self.items) + 1)
