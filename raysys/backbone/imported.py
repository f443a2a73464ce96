"""Embeddings from a recommender that the user already runs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from raysys.backbone.matrices import Embeddings
from raysys.config import ReadSettings
from raysys.data.batch import Batch
from raysys.data.columns import EMBEDDING, ITEM, USER
from raysys.data.problems import Together
from raysys.data.tables import Source, Table
from raysys.errors import InputError


class Imported(NamedTuple):
    users: Table
    items: Table
    width: int

    def read(self, users: pd.Index, items: pd.Index) -> Embeddings:
        """The rows of these users and items. Those that the tables lack are zero."""
        return Embeddings(_rows(self.users, users, self.width), _rows(self.items, items, self.width))

    def check(self) -> None:
        """Read both tables through, since the workers do so only after a fit."""
        together = Together()
        for table in (self.users, self.items):
            with together.step():
                _rows(table, pd.Index([], dtype="str"), self.width)
        together.report()


def open_imported(users: Source | None, items: Source | None, options: ReadSettings) -> Imported | None:
    if users is None and items is None:
        return None
    if users is None or items is None:
        raise InputError("--user-embeddings and --item-embeddings go together")
    tables = (
        Table(users, "user-embeddings", [USER, EMBEDDING], options=options).listed(),
        Table(items, "item-embeddings", [ITEM, EMBEDDING], options=options).listed(),
    )
    widths = [int(_lengths(table.first().frame).median()) for table in tables]
    if widths[0] != widths[1] or not widths[0]:
        raise InputError(f"user embeddings have width {widths[0]} and item embeddings {widths[1]}; they must agree")
    return Imported(*tables, widths[0])


def _lengths(frame: pd.DataFrame) -> pd.Series:
    return frame[EMBEDDING].map(lambda row: 0 if row is None else np.size(row))


def _rows(table: Table, wanted: pd.Index, width: int) -> Tensor:
    found, seen = np.zeros((len(wanted), width), np.float32), np.zeros(len(wanted), bool)

    def read(batch: Batch) -> None:
        fits = _lengths(batch.frame) == width
        ids = batch.frame[table.required[0]]
        batch.refuse(~fits, f"the embedding of {{}} does not have {width} numbers", ids)
        ids, values = ids[fits], np.array(batch.frame[EMBEDDING][fits].tolist(), np.float32).reshape(-1, width)
        batch.refuse(pd.Series(~np.isfinite(values).all(1), ids.index), "the embedding of {} is not finite", ids)
        rows = wanted.get_indexer(ids)
        again = np.zeros(len(ids), bool)
        again[rows >= 0] = seen[rows[rows >= 0]]
        batch.refuse(ids.duplicated() | again, "id {} has a second embedding", ids)
        found[rows[rows >= 0]], seen[rows[rows >= 0]] = values[rows >= 0], True

    for _ in table.checked(read, 65536):
        pass
    return torch.from_numpy(found)
