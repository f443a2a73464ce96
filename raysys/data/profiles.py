"""Reading the users table, whose columns make a user's profile."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from raysys.config import ReadSettings
from raysys.data.columns import PROFILE, TEXT, USER, listed, plain, profile_text
from raysys.data.keys import user_keys
from raysys.data.tables import Source, Table
from raysys.data.text_columns import NOT_TEXT_NAME
from raysys.errors import InputError


def users_table(source: Source, options: ReadSettings) -> Table:
    return Table(source, "users", [USER], others=True, options=options)


def choose_profile_columns(table: Table, chosen: Sequence[str] | None) -> list[str]:
    """Every column but ids and links, unless the settings name some."""
    batch = table.first()
    batch.require(chosen or [])
    present = list(batch.frame)
    if not (columns := list(chosen or (name for name in present if not NOT_TEXT_NAME.search(name)))):
        raise InputError(f"{table.origin}: no profile column among {listed(present)}")
    return columns


def profile_uses(table: Table, columns: Sequence[str]) -> dict[str, str | None]:
    """What each header of the table is used for."""
    used = {PROFILE, TEXT, *map(plain, columns)}
    return {
        header: name if name == USER else PROFILE if name and plain(name) in used else None
        for header, name in table.first().layout.names.items()
    }


def stream_profiles(table: Table, columns: Sequence[str]) -> Iterator[pd.Series]:
    """Profile texts by user id. A user without one has an empty text."""
    for batch in table.batches():
        texts = [profile_text(fields, columns) for fields in batch.records()]
        yield pd.Series(texts, batch.frame[USER].tolist(), dtype=object)


def distinct_profiles(table: Table, columns: Sequence[str], size: int) -> Iterator[dict[str, str]]:
    """Each user once, with their first profile, in the table's order and in parts of at most `size`."""
    seen = np.zeros(0, np.uint64)  # hashes, which take a tenth of the room of ids
    for batch in stream_profiles(table, columns):
        profiles: dict[str, str] = {}
        for user, profile in zip(batch.index.tolist(), batch.tolist(), strict=True):
            profiles[user] = profiles.get(user) or profile
        keys = user_keys(np.array(list(profiles), dtype=object))
        fresh = list(compress(profiles.items(), ~np.isin(keys, seen)))
        seen = np.append(seen, keys)
        yield from (dict(fresh[start : start + size]) for start in range(0, len(fresh), size))
