"""What the site's newest likes say: which items are rising, and who has liked what with what."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from raysys.data.keys import places_of
from raysys.index.entries import weighted_rows
from raysys.items.likes import KEPT, Likes, Pace
from raysys.items.occasions import liked_on, newest_occasions
from raysys.items.sorted_column import Admits, first_admitted
from raysys.items.tally import HALF_LIVES, SEASON, Tally

TAIL = 1 << 13  # likes that are added up again when one more comes
OCCASIONS, FEW_OCCASIONS = 256, 2  # that are read at most; and that say little

RowsOf = Callable[[np.ndarray], np.ndarray]  # from items' numbers to their rows, or -1


class Trends:
    """It never changes: more likes give another, which shares the tally of all but the newest.

    What it says depends only on which likes it has, so a replica, a restarted one and a batch all agree.
    """

    def __init__(self, pace: Pace, settled: Tally, tail: Likes) -> None:
        """Every like of the `tail` is later than the `settled` ones."""
        self.pace, self.settled, self.tail = pace, settled, Tally(tail, pace.window, settled)
        self._earlier: Trends | None = None
        self._hottest_in_tail: dict[float, np.ndarray] = {}

    @classmethod
    def of(cls, likes: Likes, pace: Pace) -> Trends:
        likes = likes.where(slice(_dropped(len(likes.time)), None))
        split = _settled(likes.time)
        return cls(pace, Tally(likes.where(slice(split)), pace.window), likes.where(slice(split, None)))

    def __len__(self) -> int:
        return len(self.settled) + len(self.tail)

    def all_likes(self) -> Likes:
        return Likes(*map(np.concatenate, zip(self.settled.likes, self.tail.likes, strict=True)))

    @property
    def newest(self) -> float:
        """The time of the newest like."""
        return float(max(np.concatenate([[0], self.settled.likes.time[-1:], self.tail.likes.time[-1:]])))

    def plus(self, likes: Likes) -> Trends:
        if not len(likes.time):
            return self
        if self.settled.later_than(np.nextafter(likes.time[0], -np.inf)):
            return Trends.of(Likes.merged([self.all_likes(), likes]), self.pace)
        more = Trends(self.pace, self.settled, Likes.merged([self.tail.likes, likes.where(self.settled.lacks(likes))]))
        is_due = _settled(more.tail.likes.time) > TAIL or _dropped(len(more))
        return Trends.of(more.all_likes(), self.pace) if is_due else more

    def without(self, users: np.ndarray) -> Trends:
        """`users` are keys."""
        likes = self.all_likes()
        are_theirs = np.isin(likes.user, users)
        return Trends.of(likes.where(~are_theirs), self.pace) if are_theirs.any() else self

    def until(self, at: float) -> Trends:
        """As it was before any later like came."""
        if (count := len(self) - int(self.likes_since(np.array(at)))) == len(self):
            return self
        if self._earlier is None or len(self._earlier) != count:
            if count >= len(self.settled):
                self._earlier = Trends(self.pace, self.settled, self.tail.likes.where(slice(count - len(self.settled))))
            else:
                self._earlier = Trends.of(self.settled.likes.where(slice(count)), self.pace)
        return self._earlier

    def likes_since(self, times: np.ndarray) -> np.ndarray:
        return self.settled.later_than(times) + self.tail.later_than(times)

    def windows_since(self, times: np.ndarray) -> np.ndarray:
        """Of the site's likes. What has no time is the oldest."""
        return self.likes_since(np.nan_to_num(times, nan=-np.inf)) / self.pace.window

    @property
    def last_window_start(self) -> float:
        """Any earlier time is a window ago, or more."""
        count = math.ceil(self.pace.window)
        times = np.append(self.settled.likes.time[-count:], self.tail.likes.time)
        return float(times[-count]) if len(times) >= count else -math.inf

    def of_items(self, numbers: np.ndarray) -> ItemTrends:
        return ItemTrends(self.settled, self.tail, numbers)

    def hottest(self, half_life: float, admits: Admits, count: int) -> np.ndarray:
        """Distinct numbers, among which are the `count` admitted ones with the most faded likes."""
        if half_life not in self._hottest_in_tail:
            heat = self.of_items(self.tail.items).momentum()[HALF_LIVES.index(half_life)]
            self._hottest_in_tail[half_life] = self.tail.items[np.argsort(-heat)]
        orders = self.settled.hottest(half_life), self._hottest_in_tail[half_life]
        return np.union1d(*(first_admitted(order, admits, count) for order in orders))

    def peers(self, liked: sparse.csr_array, most: int, power: int) -> sparse.csr_array:
        """[n, users]: for weights of items [n, any number], a power of the cosines of the users who overlap `most`.

        Each counts by its lead over the last of them, so that a tie for that place decides nothing.
        """
        overlaps = [weighted_rows(_by_place(liked, it), it.likers, summed=True) for it in (self.settled, self.tail)]
        peers = _resized(overlaps[0], self.tail.user_count) + overlaps[1]
        own_sizes = np.repeat(liked.power(2).sum(1), np.diff(peers.indptr))
        peers.data = (peers.data / np.sqrt(own_sizes * self.tail.sizes[peers.indices], dtype=np.float32)) ** power
        for cosines in np.split(peers.data, peers.indptr[1:-1]):
            if len(cosines) > most:
                np.maximum(cosines - np.partition(cosines, -most)[-most], 0, out=cosines)
        peers.eliminate_zeros()
        return peers

    def liked_by(self, peers: sparse.csr_array, half_life: float, rows_of: RowsOf, items: int) -> sparse.coo_array:
        """[n, items]: the faded likes of weighted users [n, users]. An entry may repeat."""
        parts = []
        for part, likes_since in ((self.settled, len(self.tail)), (self.tail, 0)):
            found = weighted_rows(_resized(peers, part.user_count), part.by_user(half_life))
            users = np.repeat(np.arange(peers.shape[0], dtype=np.int32), np.diff(found.indptr))
            parts.append((found.data * float(part.fading(likes_since, half_life)), users, part.items[found.indices]))
        weights, users, numbers = map(np.concatenate, zip(*parts, strict=True))
        rows = rows_of(numbers)
        return sparse.coo_array((weights * (rows >= 0), (users, rows.clip(min=0))), (peers.shape[0], items))

    def liked_on_occasions(self, numbers: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likes on the occasions of some weighted items: their numbers, and each one's share of those occasions.

        An occasion counts for more if it is recent, if it is small, and if it had several of the items.
        """
        stretches = self.settled.occasions, self.tail.occasions
        keys, times = zip(*(newest_occasions(stretches, number) for number in numbers.tolist()), strict=True)
        counts = np.array(list(map(len, keys)))
        distinct, first, places = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
        overlaps = np.bincount(places, np.repeat(weights, counts))
        recency = 1 / (1 + self.windows_since(np.concatenate(times)[first]) / SEASON)
        strengths = overlaps**2 * recency
        kept = np.argsort(-strengths, kind="stable")[:OCCASIONS]
        owners, liked = liked_on(stretches, distinct[kept])
        shares = strengths[kept] / np.sqrt(np.bincount(owners, minlength=len(kept)))
        return liked, (shares / (shares.sum() + FEW_OCCASIONS * shares.max(initial=1e-9)))[owners]


class ItemTrends:
    """Of some items. Each value is shaped like their `numbers`."""

    def __init__(self, settled: Tally, tail: Tally, numbers: np.ndarray) -> None:
        self.settled, self.tail = settled, tail
        self.in_settled, self.in_tail = places_of(settled.items, numbers), places_of(tail.items, numbers)

    def momentum(self) -> np.ndarray:
        """[HALF_LIVES, ...]: the faded likes."""
        return np.stack([self._faded_likes(half_life) for half_life in HALF_LIVES])

    def experience(self) -> np.ndarray:
        """How much more the users who liked each of late had liked than most do, in logs."""
        fading, likes = self.settled.fading(len(self.tail), SEASON), self._faded_likes(SEASON)
        own = self.settled.experience[self.in_settled] * fading + self.tail.experience[self.in_tail]
        total, all_likes = self.settled.season_totals * fading + self.tail.season_totals
        return (own - likes * total / max(all_likes, 1e-9)) / (likes + 1)

    def news(self) -> np.ndarray:
        return self.settled.news[self.in_settled] + self.tail.news[self.in_tail]

    def comebacks(self) -> np.ndarray:
        return self.settled.comebacks[self.in_settled] + self.tail.comebacks[self.in_tail]

    def first_times(self) -> np.ndarray:
        return np.fmin(self.settled.first_times[self.in_settled], self.tail.first_times[self.in_tail])

    def _faded_likes(self, half_life: float) -> np.ndarray:
        kind, fading = HALF_LIVES.index(half_life), self.settled.fading(len(self.tail), half_life)
        return self.settled.momentum[kind][self.in_settled] * fading + self.tail.momentum[kind][self.in_tail]


def _by_place(by_number: sparse.csr_array, tally: Tally) -> sparse.csr_array:
    places = places_of(tally.items, by_number.indices) % (len(tally.items) + 1)
    return sparse.csr_array((by_number.data, places, by_number.indptr), (by_number.shape[0], len(tally.items) + 1))


def _settled(times: np.ndarray) -> int:
    """How many of the sorted times are not among the newest, which a like that is a little late may still join."""
    if not len(times):
        return 0
    return int(max(times.searchsorted(times[-TAIL // 8 :][0]), times.searchsorted(0, "right")))


def _dropped(likes: int) -> int:
    """How many of the oldest go. In whole steps, so that it does not matter how the likes came in."""
    return max(0, likes - KEPT) // TAIL * TAIL


def _resized(matrix: sparse.csr_array, columns: int) -> sparse.csr_array:
    if matrix.shape[1] == columns:
        return matrix
    if matrix.shape[1] > columns:
        return matrix[:, :columns]
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], columns))
