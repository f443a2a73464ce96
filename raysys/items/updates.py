"""What changes an item after training, as plain values that pass between processes."""

from typing import NamedTuple

import numpy as np

from raysys.data.patch import ItemPatch

Placed = dict[str, np.ndarray]  # an item's value in each of the catalogue's columns that follow from its text


class ItemUpdate(NamedTuple):
    """All that has been said of an item since training, and where that places it."""

    said: ItemPatch
    placed: Placed | None = None
    embedding: np.ndarray | None = None  # in place of the placed one
