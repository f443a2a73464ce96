"""Each user's events with the items that they like, in order."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from raysys.data.history import History
from raysys.data.keys import mix
from raysys.items.likes import are_first
from raysys.platform.rows import spans

LAST_LIKES = 48


class LastLikes(NamedTuple):
    """Each user's last distinct items, newest first, each [users, at most LAST_LIKES]."""

    rows: np.ndarray  # -1 past a user's oldest
    times: np.ndarray

    def fading(self, step_back: float, items: int) -> sparse.csr_array:
        """[users, items]: 1 for the newest, and `step_back` times as much for each before it."""
        users, places = np.nonzero(self.rows >= 0)
        starts = np.append(0, np.bincount(users, minlength=len(self.rows)).cumsum())
        columns = (step_back**places).astype(np.float32), self.rows[users, places], starts
        return sparse.csr_array(columns, (len(self.rows), items))


class Visits(NamedTuple):
    """By user, and then oldest first."""

    offsets: np.ndarray  # [users + 1]
    item: np.ndarray  # catalogue row
    time: np.ndarray  # -inf for a trained one without a time, and inf for a later one

    @classmethod
    def of(cls, trained: History, later: History, likes: sparse.csr_array) -> Visits:
        """Trained events of one time come in a random order, since a table's is often that of the ids."""
        trained = trained.stamped(-np.inf)
        trained = trained.where(mix(trained.time.view(np.uint64) ^ mix(trained.item)).argsort(kind="stable"))
        events, users = History.joined([trained, later.stamped(np.inf)]), likes.shape[0]
        events = events.where(events.weight > 0).of_pairs(*likes.nonzero())
        events = events.where(np.lexsort((events.time, events.user)))
        return cls(np.append(0, np.bincount(events.user, minlength=users).cumsum()), events.item, events.time)

    @property
    def user(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def pairs(self) -> np.ndarray:
        """A number for each visit's user and item."""
        return (self.user << 32) + self.item

    def take(self, users: np.ndarray) -> Visits:
        _, places = spans(self.offsets, users)
        return Visits(np.append(0, np.diff(self.offsets)[users].cumsum()), self.item[places], self.time[places])

    def last(self) -> LastLikes:
        is_last = are_first(self.pairs[::-1])[::-1]
        user, counts = self.user[is_last], np.bincount(self.user[is_last], minlength=len(self.offsets) - 1)
        back = counts.cumsum()[user] - np.arange(len(user)) - 1
        shape, kept = (len(counts), min(LAST_LIKES, int(counts.max(initial=1)))), back < LAST_LIKES
        last = LastLikes(np.full(shape, -1), np.full(shape, -np.inf))
        for out, values in zip(last, (self.item, self.time), strict=True):
            out[user[kept], back[kept]] = values[is_last][kept]
        return last
