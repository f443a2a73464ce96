"""Reading the prepared log back, for any range of users."""

import numpy as np

from raysys.data.history import History
from raysys.data.holdout import Holdout
from raysys.data.pairs import Pairs
from raysys.platform.locations import Location
from raysys.platform.rows import read_table
from raysys.users.events import StoredEvents


def read_events(folder: Location, rows: range) -> History:
    """Its users count from the first of the `rows`."""
    return StoredEvents(folder, rows).of(np.arange(rows.start, rows.stop))


def read_pairs(folder: Location, rows: range, holdout: Holdout) -> Pairs:
    pairs = Pairs.from_table(read_table(folder, rows))
    if holdout.kind == "time":
        pairs = holdout.as_at_cutoff(pairs, read_events(folder, rows))
    return holdout.apply(pairs)
