"""The log's newest likes, from which a model's trends start."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysys.data.history import History
from raysys.data.holdout import Holdout
from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.items.likes import KEPT, NO_LIKES, Likes, Pace
from raysys.items.trends import Trends
from raysys.recommend.signals import Needs
from raysys.training.pairs import read_events
from raysys.training.worker import Worker


class LogInTime(NamedTuple):
    """Of all workers' users."""

    trends: Trends  # of what is fitted
    first_liked: Tensor  # [items]
    later: Likes  # those after the cutoff of a split by time


def read_log_in_time(worker: Worker, holdout: Holdout, pairs: Pairs) -> LogInTime:
    earlier, later, first_liked = NO_LIKES, list[Likes](), np.full(len(worker.plan.items.ids), np.inf)
    for events in read_events(worker.plan.pairs, worker.rows):
        events = events.where(events.weight > 0).stamped(0)
        before, after = _fitted(events.before(holdout.cutoff), pairs), events.where(events.time >= holdout.cutoff)
        np.minimum.at(first_liked, before.item, before.time)
        if len(earlier.time) == KEPT:
            before = before.where(before.time > earlier.time[0])
        if len(before.time):
            earlier = _newest([earlier, Likes.of(pairs.keys[before.user], before.item, before.time, is_news=False)])
        later.append(Likes.of(pairs.keys[after.user], after.item, after.time, is_news=True))
    earlier, everyones_later = _newest(worker.group.everyone(earlier)), Likes.merged(worker.group.chained(later))
    first_liked = np.nan_to_num(np.min(worker.group.everyone(first_liked), 0), posinf=0)
    trends = Trends.of(earlier, _pace(worker, earlier, everyones_later))
    return LogInTime(trends, torch.from_numpy(first_liked), everyones_later)


def _fitted(events: History, pairs: Pairs) -> History:
    """Those of pairs that are not held out."""
    if not len(events.user):
        return events
    own = pairs.where(slice(*pairs.user.searchsorted([events.user.min(), events.user.max() + 1])))
    return events.of_pairs(*(column[own.split == Split.TRAIN] for column in (own.user, own.item)))


def _newest(parts: list[Likes]) -> Likes:
    return Likes.merged(parts).where(slice(-KEPT, None))


def _pace(worker: Worker, earlier: Likes, later: Likes) -> Pace:
    """A warm start keeps the scorer, and so the pace that it was fitted at."""
    if worker.previous:
        return worker.previous.model.catalogue.trends.pace
    return Pace.of(earlier, len(earlier.time) + len(later.time)) if worker.plan.log_has == Needs.TIMES else Pace()
