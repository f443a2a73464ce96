"""Each user's training events, with which later ones are merged. One file for each range of users."""

from pathlib import Path

import numpy as np
import torch
from scipy import sparse

from raysys.data.actions import Action
from raysys.data.history import History
from raysys.platform.locations import Location, move
from raysys.platform.rows import load_tensors, overlaps, range_files, save_tensors, spans

EVENTS_SUFFIX = ".safetensors"
COLUMNS = History._fields[1:]


def save_events(events: History, users: int, path: Location) -> None:
    """Its users are numbered from 0, and its items are catalogue rows."""
    events = events.where(events.user.argsort(kind="stable"))
    offsets = np.append(0, np.bincount(events.user, minlength=users).cumsum())
    columns = {name: getattr(events, name) for name in COLUMNS} | {"offsets": offsets}
    save_tensors({name: torch.from_numpy(column) for name, column in columns.items()}, path)


def move_events(source: Location, target: Location) -> None:
    if isinstance(target, Path):
        target.mkdir(exist_ok=True)
    for _, path in range_files(source, EVENTS_SUFFIX):
        move(path, target / path.name)


class StoredEvents:
    """Those of a range of users, memory-mapped."""

    def __init__(self, folder: Location, rows: range) -> None:
        self.files = [
            (part, {name: tensor.numpy() for name, tensor in load_tensors(path).items()})
            for path, part, _ in overlaps(folder, rows, EVENTS_SUFFIX)
        ]

    def of(self, rows: np.ndarray) -> History:
        """Its users are positions in `rows`. Row -1 has no events."""
        found = []
        for part, columns in self.files:
            own = np.where((rows >= part.start) & (rows < part.stop), rows - part.start, -1)
            owner, places = spans(columns["offsets"], own)
            found.append(History(owner, *(columns[name][places] for name in COLUMNS)))
        return History.joined(found)


def events_from_format_2(weights: sparse.csr_array) -> History:
    """It kept only signed weights [users, items]. Each stands for one view of that weight, or one dislike, long ago."""
    pairs = weights.tocoo()
    action = np.where(pairs.data < 0, Action.DISLIKE, Action.VIEW)
    return History.of(pairs.row, pairs.col, action, 1.0, np.nan)._replace(weight=pairs.data)
