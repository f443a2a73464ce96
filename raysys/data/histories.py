"""Reading a table of interactions that the model was not fitted on."""

import numpy as np

from raysys.config import Settings
from raysys.data.columns import ITEM, TIME, USER, WEIGHT
from raysys.data.interactions import distinct_pairs, read_interactions
from raysys.data.pairs import damp
from raysys.data.tables import Source


def read_histories(source: Source | None, settings: Settings) -> dict[str, dict[str, float]]:
    """Each user's items with their weights, in order of time, or else of the table's rows."""
    met: dict[str, dict[str, float]] = {}
    if source is not None:
        rows = distinct_pairs(read_interactions(source, "history", settings).reset_index(names="row"))
        order = np.lexsort((rows["row"], rows[TIME]))
        columns = rows[USER].to_numpy(), rows[ITEM].to_numpy(), damp(rows[WEIGHT].to_numpy())
        for user, item, weight in zip(*(column[order].tolist() for column in columns), strict=True):
            met.setdefault(user, {})[item] = weight
    return met
