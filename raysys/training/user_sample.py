"""A fair sample of a worker's users, on whom all that ranks is fitted."""

from typing import NamedTuple

import numpy as np

from raysys.data.pairs import Pairs
from raysys.data.profiles import stream_profiles
from raysys.training.worker import Worker

SAMPLED_USERS = 1 << 18  # on all workers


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
