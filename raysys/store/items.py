"""A model's items as they were trained: their texts, fields, expiries and removals."""

import json
import math
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from raysys.data.attributes import values_of
from raysys.data.columns import ATTRIBUTES, EXPIRES, ITEM, REMOVED, TEXT, plain
from raysys.data.patch import ItemPatch
from raysys.store import folder as files
from raysys.store.locations import Location, drafted, fetched

FIELDS = "fields"


def save_facts(items: Sequence[ItemPatch], text_columns: Sequence[str], path: Location) -> None:
    """Prose is kept only where it is one of several text columns, which a later patch may have to tell apart."""
    parts = set(map(plain, text_columns)) if len(text_columns) > 1 else set()

    def kept(item: ItemPatch) -> str:
        return json.dumps({name: cell for name, cell in item.fields.items() if plain(name) in parts or values_of(cell)})

    columns = {
        FIELDS: list(map(kept, items)),
        EXPIRES: [math.inf if item.expires is None else item.expires for item in items],
        REMOVED: [bool(item.removed) for item in items],
    }
    with drafted(path) as draft:
        pq.write_table(pa.table(columns), draft)


def read_item_ids(folder: Location) -> pa.Array:
    with fetched(folder / files.ITEMS) as file:
        return pq.read_table(file, columns=[ITEM])[ITEM].combine_chunks()


class TrainedItems:
    """They stay in Arrow's columns, and an item is unpacked when it is asked for."""

    def __init__(self, folder: Location) -> None:
        with fetched(folder / files.ITEMS) as items, fetched(folder / files.FACTS) as facts:
            self.texts, self.facts = pq.read_table(items), pq.read_table(facts)
        if ATTRIBUTES in self.facts.column_names:
            self.facts = _facts_from_format_2(self.facts)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.texts[ITEM].to_pylist())}

    def __getitem__(self, item: str) -> ItemPatch:
        """Of an item that the model lacks, nothing is said."""
        if (row := self.rows.get(item)) is None:
            return ItemPatch(item)
        fields, expires, removed = (self.facts[name][row].as_py() for name in (FIELDS, EXPIRES, REMOVED))
        return ItemPatch(item, self.texts[TEXT][row].as_py(), json.loads(fields), expires, removed)

    def all(self) -> list[ItemPatch]:
        fields = json.loads(f"[{','.join(self.facts[FIELDS].to_pylist())}]")
        ids, texts = (self.texts[name].to_pylist() for name in (ITEM, TEXT))
        return list(
            map(ItemPatch, ids, texts, fields, self.facts[EXPIRES].to_pylist(), self.facts[REMOVED].to_pylist())
        )


def _facts_from_format_2(facts: pa.Table) -> pa.Table:
    """It kept each attribute as a list of values."""
    stored = [json.loads(cell) for cell in facts[ATTRIBUTES].to_pylist()]
    fields = [json.dumps({name: "|".join(values) for name, values in item.items()}) for item in stored]
    return pa.table({FIELDS: fields, EXPIRES: facts[EXPIRES], REMOVED: [False] * len(stored)})
