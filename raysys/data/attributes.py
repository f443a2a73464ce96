"""What a shop's rules can ask of an item: its attributes, and when it expires."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from raysys.data.columns import ATTRIBUTES, EXPIRES, ITEM, LIST_SEPARATOR, TEXT, cell_text, plain, value_text
from raysys.data.interactions import times
from raysys.data.tables import Batch, Table
from raysys.errors import InputError
from raysys.store.locations import Location
from raysys.store.rows import load_parquet, save_parquet

MAX_VALUE = 256  # characters; a longer cell is prose, and no filter would name it
NOT_ATTRIBUTES = (TEXT, ATTRIBUTES, plain(EXPIRES))

Attributes = dict[str, list[str]]  # by plain name; a list-valued attribute has several values
Facts = dict[str, tuple[dict[str, object], float]]  # each item's cells, and when it expires


def attributes_of(fields: Mapping[str, object]) -> Attributes:
    """Missing cells are left out. A cell such as `Comedy|Drama` counts as a list."""
    found = {}
    for name, cell in fields.items():
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            continue
        parts = map(value_text, cell_text(cell).replace(LIST_SEPARATOR, "|").split("|"))
        if values := [value for value in parts if 0 < len(value) <= MAX_VALUE]:
            found[plain(name)] = values
    return found


class ItemFacts(NamedTuple):
    attributes: list[Attributes]
    expires: list[float]  # seconds since 1970, or infinity

    @classmethod
    def of(cls, found: "Facts", ids: Sequence[str]) -> "ItemFacts":
        return cls([attributes_of(found[item][0]) for item in ids], [found[item][1] for item in ids])

    def save(self, path: Location) -> None:
        save_parquet(pa.table({ATTRIBUTES: list(map(json.dumps, self.attributes)), EXPIRES: self.expires}), path)

    @classmethod
    def load(cls, path: Location) -> "ItemFacts":
        table = load_parquet(path)
        return cls(json.loads(f"[{','.join(table[ATTRIBUTES].to_pylist())}]"), table[EXPIRES].to_pylist())


def read_facts(table: Table) -> Facts:
    """Attributes come from every column but `text`, and from a JSON object in `attributes`. Later rows prevail."""
    found: Facts = {}
    for batch in table.batches():
        for row, fields, expiry in zip(batch.frame.index, batch.records(), _expiries(batch, table), strict=True):
            item = str(fields.pop(ITEM))
            own = {name: cell for name, cell in fields.items() if plain(name) not in NOT_ATTRIBUTES}
            found[item] = found.get(item, ({}, 0))[0] | own | _nested(fields.get(ATTRIBUTES), batch, row), expiry
    return found


def _expiries(batch: Batch, table: Table) -> list[float]:
    """A spreadsheet's day number, or a 0 for never, would be long past as seconds and hide its item."""
    if EXPIRES in batch.frame:
        cells = batch.frame[EXPIRES]
        unlikely = cells.str.fullmatch(r" *(\d{1,9}|\d{12,})(\.\d*)? *")
        batch.refuse(
            unlikely, f"{EXPIRES} {{}} is neither a date nor seconds since 1970; leave it empty for never", cells
        )
    return times(batch, table.options, EXPIRES).fillna(math.inf).tolist()


def _nested(cell: object, batch: Batch, row: int) -> dict[str, object]:
    if not isinstance(cell, str) or not cell.startswith("{"):
        return {ATTRIBUTES: cell} if isinstance(cell, str) else {}
    try:
        return json.loads(cell)
    except json.JSONDecodeError as error:
        raise InputError(f"{batch.origin}, row {row}: attributes is not a JSON object: {error}") from None
