"""The log's newest likes, from which a model's trends start."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysys.data.holdout import Holdout
from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.items.likes import KEPT, NO_LIKES, Likes, Pace
from raysys.items.trends import Trends
from raysys.platform.ranges import slices
from raysys.recommend.signals import Needs
from raysys.training.pairs import read_events
from raysys.training.worker import Worker

USERS_AT_ONCE = 1 << 18


class LogInTime(NamedTuple):
    """Of all workers' users."""

    trends: Trends  # of what is fitted
    first_liked: Tensor  # [items]
    later: Likes  # those after the cutoff of a split by time


def read_log_in_time(worker: Worker, holdout: Holdout, pairs: Pairs) -> LogInTime:
    items, fitted = len(worker.plan.items.ids), pairs.where(pairs.split == Split.TRAIN)
    met, earlier, later = np.sort(fitted.user.astype(np.int64) * items + fitted.item), NO_LIKES, NO_LIKES
    first_liked = np.full(items, np.inf)
    for users in slices(len(worker.rows), USERS_AT_ONCE):
        events = read_events(worker.plan.pairs, worker.rows[users])
        events = events._replace(user=events.user + users.start).where(events.weight > 0)
        own = met[slice(*met.searchsorted([users.start * items, users.stop * items]))]
        before = events.before(holdout.cutoff)
        before = before.where(np.isin(before.user * items + before.item, own))
        after = events.where(events.time >= holdout.cutoff)
        np.minimum.at(first_liked, before.item, np.nan_to_num(before.time))
        earlier = _newest([earlier, Likes.of(pairs.keys[before.user], before.item, before.time, is_news=False)])
        later = Likes.merged([later, Likes.of(pairs.keys[after.user], after.item, after.time, is_news=True)])
    earlier, later = _newest(worker.group.everyone(earlier)), Likes.merged(worker.group.everyone(later))
    first_liked = np.nan_to_num(np.min(worker.group.everyone(first_liked), 0), posinf=0)
    return LogInTime(Trends.of(earlier, _pace(worker, earlier, later)), torch.from_numpy(first_liked), later)


def _newest(parts: list[Likes]) -> Likes:
    return Likes.merged(parts).where(slice(-KEPT, None))


def _pace(worker: Worker, earlier: Likes, later: Likes) -> Pace:
    """A warm start keeps the scorer, and so the pace that it was fitted at."""
    if worker.previous:
        return worker.previous.model.catalogue.trends.pace
    return Pace.of(earlier, len(earlier.time) + len(later.time)) if worker.plan.log_has == Needs.TIMES else Pace()
