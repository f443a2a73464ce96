"""What the site's newest likes say: which items are rising, and who has liked what with what."""

from functools import cached_property

import numpy as np
from scipy import sparse

from raysys.items.likes import KEPT, Likes, Pace
from raysys.items.tally import HALF_LIVES, SEASON, Tally

TAIL = 1 << 13  # likes that are added up again when one more comes


class Trends:
    """It never changes: more likes give another, which shares the tally of all but the newest.

    What it says depends only on which likes it has, so a replica, a restarted one and a batch all agree.
    """

    def __init__(self, pace: Pace, settled: Tally, tail: Likes) -> None:
        """Every like of the `tail` is later than the `settled` ones."""
        self.pace, self.settled, self.tail = pace, settled, Tally(tail, pace.window, settled)
        self._earlier: Trends | None = None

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

    @property
    def items(self) -> int:
        """More than the number of any item that it has a like of."""
        return max(self.settled.items, self.tail.items)

    @cached_property
    def momentum(self) -> np.ndarray:
        """[HALF_LIVES, items]: the faded likes."""
        fading = np.array([[self.settled.fading(len(self.tail), half_life)] for half_life in HALF_LIVES])
        return self._padded(self.settled.momentum * fading) + self._padded(self.tail.momentum)

    @cached_property
    def experience(self) -> np.ndarray:
        """[items]: how much more the users who liked each of late had liked than most do, in logs."""
        settled = self.settled.experience * self.settled.fading(len(self.tail), SEASON)
        total, likes = (
            self._padded(settled) + self._padded(self.tail.experience),
            self.momentum[HALF_LIVES.index(SEASON)],
        )
        return (total - likes * total.sum() / max(likes.sum(), 1e-9)) / (likes + 1)

    @cached_property
    def news(self) -> np.ndarray:
        return self._padded(self.settled.news) + self._padded(self.tail.news)

    @cached_property
    def comebacks(self) -> np.ndarray:
        return self._padded(self.settled.comebacks) + self._padded(self.tail.comebacks)

    @cached_property
    def first_times(self) -> np.ndarray:
        return np.fmin(self._padded(self.settled.first_times, np.nan), self._padded(self.tail.first_times, np.nan))

    def peers(self, liked: sparse.csr_array, most: int, power: int) -> sparse.csr_array:
        """[n, users]: for weights of items [n, any number], a power of the cosines of the users who overlap `most`.

        Each counts by its lead over the last of them, so that a tie for that place decides nothing.
        """
        overlaps = [_resized(liked, part.items) @ part.likers for part in (self.settled, self.tail)]
        peers = _resized(overlaps[0], self.tail.user_count) + overlaps[1]
        own_sizes = np.repeat(liked.power(2).sum(1), np.diff(peers.indptr))
        peers.data = (peers.data / np.sqrt(own_sizes * self.tail.sizes[peers.indices], dtype=np.float32)) ** power
        for cosines in np.split(peers.data, peers.indptr[1:-1]):
            if len(cosines) > most:
                np.maximum(cosines - np.partition(cosines, -most)[-most], 0, out=cosines)
        peers.eliminate_zeros()
        return peers

    def liked_by(self, peers: sparse.csr_array, half_life: float) -> np.ndarray:
        """[n, items]: the faded likes of weighted users [n, users]."""
        liked = np.zeros((peers.shape[0], self.items), np.float32)
        for part, likes_since in ((self.settled, len(self.tail)), (self.tail, 0)):
            found = _resized(peers, part.user_count) @ part.by_user(half_life)
            users = np.repeat(np.arange(len(liked)), np.diff(found.indptr))
            liked[users, found.indices] += found.data * part.fading(likes_since, half_life)
        return liked

    def _padded(self, values: np.ndarray, blank: float = 0) -> np.ndarray:
        padded = np.full((*values.shape[:-1], self.items), blank, float)
        padded[..., : values.shape[-1]] = values
        return padded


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
