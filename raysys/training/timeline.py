"""Replaying known users as they were when new: a few likes shown, and the next ones to predict."""

from typing import NamedTuple

import numpy as np

from raysys.data.pairs import Pairs
from raysys.recommend.next_likes import EARLY, SHOWN

AHEAD = 10  # likes predicted
EARLY_SHARE = 0.25


class Cuts(NamedTuple):
    """Moments in users' histories. Positions are into the timeline's likes, and -1 where there is none."""

    users: np.ndarray
    earlier: np.ndarray  # how many likes the user had by then
    shown: np.ndarray  # [moments, SHOWN], newest first
    ahead: np.ndarray  # [moments, AHEAD], soonest first


class Timeline:
    """Each user's likes in order of time. Ties, and so all likes without a time, fall at random."""

    def __init__(self, likes: Pairs, random: np.random.Generator) -> None:
        self.random = random
        self.likes = likes.where(np.lexsort((random.random(len(likes.user)), likes.time, likes.user)))
        self.lengths = np.bincount(likes.user, minlength=len(likes.ids))
        self.starts = self.lengths.cumsum() - self.lengths
        self.active = np.flatnonzero(self.lengths)
        self.weights = np.sqrt(self.lengths).cumsum()

    def items(self, positions: np.ndarray) -> np.ndarray:
        return np.where(positions >= 0, self.likes.item[positions], -1)

    def early(self, users: np.ndarray) -> Cuts:
        return self._at(users, self.random.integers(np.minimum(self.lengths[users], EARLY)))

    def mixed(self, count: int) -> Cuts:
        """Early moments are few, and a model fitted on them alone learns them by heart; later ones fill in."""
        if not len(self.active):
            return self._at(self.active, self.active)
        early = self.random.random(count) < EARLY_SHARE
        busy = self.weights.searchsorted(self.random.random(count) * self.weights[-1], side="right")
        users = np.where(early, self.random.choice(self.active, count), busy)
        lengths = self.lengths[users]
        return self._at(users, self.random.integers(np.where(early, np.minimum(lengths, EARLY), lengths)))

    def _at(self, users: np.ndarray, cuts: np.ndarray) -> Cuts:
        now, back, forward = (self.starts[users] + cuts)[:, None], np.arange(SHOWN), np.arange(AHEAD)
        shown_count = np.minimum(self.random.integers(SHOWN + 1, size=len(users)), cuts)
        shown = np.where(back < shown_count[:, None], now - 1 - back, -1)
        ahead = np.where(forward < (self.lengths[users] - cuts)[:, None], now + forward, -1)
        return Cuts(users, cuts, shown, ahead)
