"""Users at moments after which a validation like follows. No fitted part of the model has seen such a like."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from raysys.data.actions import Action
from raysys.data.history import History
from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.items.catalogue import Catalogue
from raysys.items.moment import Moment
from raysys.platform.ranges import slices
from raysys.recommend.allowed import Allowed, not_met
from raysys.recommend.context import UserContext, strangers
from raysys.recommend.fitting import Moments
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import users_a_batch
from raysys.training.timeline import Timeline
from raysys.training.user_sample import LookUp, UserSample
from raysys.training.worker import Worker
from raysys.users.fitted import FittedUsers

FITTED_WITH_PROFILE = 0.2


class Judged(NamedTuple):
    """Nothing is known of a cold item without validation likes, so it is no evidence against its signals.

    The others stand in for it, which keeps the cold items' overall share right.
    """

    items: Tensor  # [items]: the warm ones, and the cold ones that have validation likes
    log_cold_count: float  # of the cold items that each judged one stands for

    @classmethod
    def of(cls, catalogue: Catalogue, has_validation_likes: Tensor) -> Judged:
        cold, available = catalogue.cold, catalogue.available
        stands_for = max(1, int((cold & available).sum())) / max(1, int((cold & has_validation_likes).sum()))
        return cls(available & (~cold | has_validation_likes), math.log(stands_for))


class HeldOutUsers(NamedTuple):
    ids: pd.Index
    users: UserContext  # as they were fitted
    likes: sparse.csr_array  # [users, items], held out


def held_out_users(worker: Worker, learned: Learned, look_up: LookUp, likes: Pairs, count: int) -> HeldOutUsers:
    """This worker's first `count` users who have some of `likes`. Row order is a hash, so that is fair."""
    matrix = likes.matrix(len(learned.catalogue))
    rows = np.flatnonzero(np.diff(matrix.indptr))
    rows = rows[:count]
    return HeldOutUsers(likes.ids[rows], UserContext.of(learned, look_up(rows)), matrix[rows])


def after_training(users: UserContext, likes: sparse.csr_array, judged: Judged) -> Iterator[Moments]:
    """Known users with all their fitted likes, before the held-out `likes`."""
    for batch in slices(len(users), users_a_batch(likes.shape[1])):
        some = users.take(batch)
        liked = (likes[batch] > 0).astype(np.float32)
        yield Moments(some, not_met(some, judged.items), liked, (0.0, judged.log_cold_count))


class AsNew:
    """Known users as they were when new."""

    def __init__(self, worker: Worker, learned: Learned, sample: UserSample, validation_counts: Tensor) -> None:
        pairs, catalogue = sample.pairs, learned.catalogue
        self.learned, self.profiles, self.judged = learned, sample.profiles, Judged.of(catalogue, validation_counts > 0)
        self.random = np.random.default_rng([learned.settings.seed, worker.group.rank, 1])
        self.timeline = Timeline(pairs.where((pairs.split != Split.TEST) & (pairs.weight > 0)), self.random)
        self.validating_users = np.unique(pairs.likes(Split.VALIDATION).user)
        self.validates = np.append(self.timeline.likes.split == Split.VALIDATION, False)  # by position, or -1
        # A judged cold item shows all its likes, but a warm item only this share of them.
        held_out = max(1, int(validation_counts[~catalogue.cold].sum()))
        fitted = sum(worker.group.everyone(len(pairs.likes(Split.TRAIN).user)))
        self.warm_share = held_out / (held_out + fitted)

    def moments(self, count: int) -> Iterator[Moments]:
        """Up to `count`."""
        if not len(self.validating_users):
            return
        drawn = self.random.choice(self.validating_users, 4 * min(count, 4 * len(self.validating_users)))
        cuts = self.timeline.early(drawn)
        useful = np.flatnonzero(self.validates[cuts.ahead].any(1))[:count]
        batches = np.array_split(useful, 1 + len(useful) // users_a_batch(len(self.learned.catalogue)))
        for batch in filter(len, batches):
            yield self._batch(cuts.users[batch], cuts.shown[batch], cuts.ahead[batch])

    def _batch(self, users: np.ndarray, shown: np.ndarray, ahead: np.ndarray) -> Moments:
        items, shape = self.timeline.likes.item, (len(users), len(self.learned.catalogue))
        coming = [own[own >= 0] for own in ahead]
        liked = _marked([items[own[self.validates[own]]] for own in coming], shape)
        hidden = _marked([items[self._no_negatives(*it)] for it in zip(users, coming, strict=True)], shape)
        fitted, now = strangers(self.learned, len(users)), Moment.of(self.learned.catalogue)
        profiles = [self.profiles[user] for user in users]
        context = UserContext.at_moment(self.learned, fitted, profiles, self._as_likes(shown), now)
        log_counts = math.log(self.warm_share), self.judged.log_cold_count
        return Moments(context, Allowed(self.judged.items, hidden > liked), liked, log_counts)

    def _no_negatives(self, user: int, coming: np.ndarray) -> slice:
        """The user's likes up to the coming ones. Without times, a later like is as likely to have come next."""
        start = self.timeline.starts[user]
        has_times = not np.isnan(self.timeline.likes.time[start])
        return slice(start, coming[-1] + 1 if has_times else start + self.timeline.lengths[user])

    def _as_likes(self, shown: np.ndarray) -> History:
        """The fitted ones among the positions `shown` [moments, newest first]."""
        oldest_first = shown[:, ::-1]
        moments, places = np.nonzero((oldest_first >= 0) & ~self.validates[oldest_first])
        rows = self.timeline.items(oldest_first[moments, places])
        return History.of(moments, rows, Action.VIEW, 1.0, np.nan)


def _marked(rows: list[np.ndarray], shape: tuple[int, int]) -> sparse.csr_array:
    """[users, items], with a 1 in each user's own `rows`, which are distinct."""
    users = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
    return sparse.csr_array((np.ones(len(users), np.float32), (users, np.concatenate(rows))), shape)


def shown_profiles(profiles: list[str], fitted: FittedUsers, random: np.random.Generator) -> list[str]:
    """What requests would carry. Those of fitted users seldom have a profile."""
    has_one = (np.diff(fitted.history.indptr) == 0) | (random.random(len(profiles)) < FITTED_WITH_PROFILE)
    return [profile if shown else "" for profile, shown in zip(profiles, has_one, strict=True)]
