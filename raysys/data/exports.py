"""A service's export as input to training."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow.parquet as pq

from raysys.config import ReadSettings
from raysys.data.columns import USER
from raysys.data.interactions import interactions_table
from raysys.data.items import items_table
from raysys.data.tables import Table
from raysys.errors import InputError
from raysys.platform.locations import Location, fetched, locate

EVENTS, ITEMS, REMOVED_USERS = "events.parquet", "items.parquet", "removed_users.parquet"
TYPE_WEIGHTS = b"raysys.types"  # in the metadata of the events: the weight that each type had in the service


class Export(NamedTuple):
    """Its tables have their own layout, so the options for the user's tables do not apply to them."""

    folder: Location

    @classmethod
    def open(cls, place: str | Location) -> Export:
        folder = locate(place).absolute()
        if missing := [name for name in (EVENTS, ITEMS, REMOVED_USERS) if not (folder / name).is_file()]:
            raise InputError(f"{place}: not a folder that raysys export wrote (it has no {', '.join(missing)})")
        return cls(folder)

    @classmethod
    def behind(cls, log: Table) -> list[Export]:
        """The exports whose events are among the files of a log."""
        files = [part.source for part in log.by_file()]
        folders = [file.parent for file in files if isinstance(file, Location) and file.name == EVENTS]
        return [cls(folder) for folder in folders if (folder / REMOVED_USERS).is_file()]

    @property
    def events(self) -> Table:
        return interactions_table(self.folder / EVENTS, ReadSettings())

    @property
    def items(self) -> Table:
        return items_table(self.folder / ITEMS, ReadSettings())

    def type_weights(self) -> dict[str, float]:
        with fetched(self.folder / EVENTS) as file:
            return json.loads((pq.read_metadata(file).metadata or {}).get(TYPE_WEIGHTS, b"{}"))


def erased_users(exports: Sequence[Export]) -> set[str]:
    tables = (Table(export.folder / REMOVED_USERS, "exclude", [USER]) for export in exports)
    return {user for table in tables for batch in table.batches(may_be_empty=True) for user in batch.frame[USER]}
