"""A fair sample of a worker's users, on whom all that ranks is fitted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from raysys.data.pairs import Pairs
from raysys.data.profiles import stream_profiles
from raysys.training.worker import Worker
from raysys.users.events import StoredEvents
from raysys.users.fitted import FittedUsers
from raysys.users.segment import Segment

SAMPLED_USERS = 1 << 18  # on all workers

LookUp = Callable[[np.ndarray], FittedUsers]  # by place in the sample


class UserSample(NamedTuple):
    pairs: Pairs
    profiles: list[str]


def sample_users(worker: Worker, pairs: Pairs) -> UserSample:
    """The first ones, since rows are in order of a hash."""
    pairs = pairs.first(max(1, len(worker.group.share(SAMPLED_USERS))))
    profiles, table = np.full(len(pairs.ids), "", dtype=object), worker.plan.profiles
    for batch in stream_profiles(table, worker.plan.settings.data.profile_columns or []) if table else []:
        rows = pairs.ids.get_indexer(batch.index)
        profiles[rows[rows >= 0]] = batch.to_numpy()[rows >= 0]
    return UserSample(pairs, profiles.tolist())


def look_up_in(worker: Worker, segment: Segment, sample: UserSample, cutoff: float) -> LookUp:
    """As a shard would answer, if the log had only the fitted rows."""
    stored, items = StoredEvents(worker.plan.pairs, worker.rows), len(worker.plan.items.ids)

    def look_up(users: np.ndarray) -> FittedUsers:
        fitted = segment.look_up(list(sample.pairs.ids[users]), items)
        return fitted.with_events(stored.of(worker.rows.start + users).before(cutoff))

    return look_up
