"""Reading the prepared log back, for any range of users."""

from collections.abc import Iterator

import numpy as np

from raysys.data.history import History
from raysys.data.holdout import Holdout
from raysys.data.pairs import Pairs
from raysys.platform.locations import Location
from raysys.platform.ranges import slices
from raysys.platform.rows import read_table
from raysys.users.events import StoredEvents

USERS_AT_ONCE = 1 << 17


def read_events(folder: Location, rows: range) -> Iterator[History]:
    """Some users' at a time. They count from the first of the `rows`."""
    stored = StoredEvents(folder, rows)
    for users in slices(len(rows), USERS_AT_ONCE):
        events = stored.of(np.array(rows[users]))
        yield events._replace(user=events.user + users.start)


def read_pairs(folder: Location, rows: range, holdout: Holdout) -> Pairs:
    pairs = Pairs.from_table(read_table(folder, rows))
    if holdout.kind == "time":
        # What came after the cutoff, such as a purchase or a dislike, must not change an earlier pair.
        earlier = [events.before(holdout.cutoff).opinions() for events in read_events(folder, rows)]
        user, item, weight, time = map(np.concatenate, zip(*earlier, strict=True))
        as_then = Pairs(pairs.ids, pairs.keys, user.astype(np.int32), item, weight, np.zeros(len(user), np.int8), time)
        pairs = as_then.joined(pairs.where(pairs.time >= holdout.cutoff))
    return holdout.apply(pairs)
