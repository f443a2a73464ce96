"""Reading the items table: which columns are text, and what each row says of its item."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from raysys.config import ReadSettings
from raysys.data.cells import expiries
from raysys.data.columns import ATTRIBUTES, EXPIRES, ITEM, REMOVED, TEXT, listed, plain
from raysys.data.instants import LAST
from raysys.data.patch import ItemPatch
from raysys.data.tables import Batch, Source, Table
from raysys.errors import InputError

NOT_TEXT_NAME = re.compile(
    r"(?i:(^|[\W_])(id|ids|url|uri|link|sku|uuid|asin|split|attributes|expires_at|removed))$|[a-z](Id|ID|Url|URL)$"
)
NOT_TEXT_VALUE = re.compile(r"(?i)\s*(\w+://\S+|www\.\S+|true|false|[0-9a-f-]{16,}|\S+\.(jpe?g|png|gif|webp))\s*")
WORD = re.compile(r"[^\W\d_]{2}")
RESTORED = "restored"  # in an export: the item was brought back after a removal
EXPORTED = {ITEM, TEXT, ATTRIBUTES, EXPIRES, REMOVED}
TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


class ItemTexts(NamedTuple):
    ids: list[str]
    texts: list[str]

    @classmethod
    def of(cls, items: Sequence[ItemPatch]) -> "ItemTexts":
        return cls([item.id for item in items], [item.text or "" for item in items])


def items_table(source: Source, options: ReadSettings) -> Table:
    return Table(source, "items", [ITEM], [ATTRIBUTES, EXPIRES, REMOVED], others=True, options=options)


def choose_text_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that mostly hold words. Values decide, not types, so every format gives the same choice."""

    def holds_words(values: pd.Series) -> bool:
        sample = [value for value in values.dropna().head(1000) if value.strip()]
        return 2 * sum(bool(WORD.search(it)) and not NOT_TEXT_VALUE.fullmatch(it) for it in sample) > len(sample)

    return [name for name in frame if not NOT_TEXT_NAME.search(name) and holds_words(frame[name])]


def is_export(batch: Batch) -> bool:
    return set(batch.frame) - {RESTORED} == EXPORTED


def read_catalogue(
    tables: Sequence[Table], columns: Sequence[str] | None, text_required: bool = True
) -> tuple[list[ItemPatch], list[str]]:
    """Every item, in order of id, and the text columns used. Later rows prevail.

    Exports, and files of `text` beside files of other columns, are news. They come last, wherever they are named.
    """
    batches = sorted(
        ((batch, table.options) for table in tables for batch in table.batches(may_be_empty=len(tables) > 1)),
        key=_lateness,
    )
    if not batches:
        raise InputError(f"{tables[0].origin}: the table is empty")
    originals = [batch for batch, options in batches if _lateness((batch, options)) == _lateness(batches[0])]
    frame = pd.concat([batch.frame for batch in originals])
    if not (columns := list(columns or choose_text_columns(frame))) and text_required:
        raise InputError(
            f"{tables[0].origin}: no column of text among {listed(list(frame))}; name one with --text-columns"
        )
    for batch in originals:
        batch.require([] if is_export(batch) else columns)
    items: dict[str, ItemPatch] = {}
    for batch, options in batches:
        for patch in patches_of(batch, columns, options):
            items[patch.id] = patch.apply(items.get(patch.id) or ItemPatch(patch.id), columns)
    return [items[item] for item in sorted(items)], columns


def _lateness(read: tuple[Batch, ReadSettings]) -> tuple[bool, bool]:
    return is_export(read[0]), TEXT in read[0].frame


def patches_of(batch: Batch, columns: Sequence[str], options: ReadSettings) -> Iterator[ItemPatch]:
    """An empty cell says nothing, while a null in the JSON object of `attributes` deletes."""
    exported = is_export(batch)
    rows = zip(batch.frame.index, batch.records(), expiries(batch, options), _removals(batch), strict=True)
    for row, record, expiry, removed in rows:
        item, nested = str(record.pop(ITEM)), _nested(record.pop(ATTRIBUTES, None), batch, row)
        cells = {
            name: cell for name, cell in record.items() if isinstance(cell, str) and name not in (EXPIRES, REMOVED)
        }
        expires = None if math.isnan(expiry) else math.inf if expiry >= LAST else expiry
        if exported:
            yield ItemPatch.of(item, {}, columns, nested, expires, removed)._replace(text=cells.get(TEXT))
        else:
            yield ItemPatch.of(item, cells, columns, nested, expires, removed)


def _removals(batch: Batch) -> list[bool | None]:
    if REMOVED not in batch.frame:
        return [None] * len(batch.frame)
    cells = batch.frame[REMOVED].fillna("").str.strip().str.lower()
    cause = f"{REMOVED} {{}} is neither true nor false; ignore the column with --column {REMOVED}="
    batch.refuse(~cells.isin(["", *TRUTHS]), cause, batch.frame[REMOVED])
    if is_export(batch):  # there, false only means that the service has not removed the item
        cells = cells.where((cells == "true") | (batch.frame.get(RESTORED) == "true"), "")
    return [TRUTHS.get(cell) for cell in cells.tolist()]


def _nested(cell: object, batch: Batch, row: int) -> dict[str, object]:
    if not isinstance(cell, str) or not cell.startswith("{"):
        return {ATTRIBUTES: cell} if isinstance(cell, str) else {}
    try:
        return json.loads(cell)
    except json.JSONDecodeError as error:
        raise InputError(f"{batch.origin}, row {row}: attributes is not a JSON object: {error}") from None


def require_text_columns(batch: Batch, columns: Sequence[str]) -> None:
    if TEXT not in map(plain, batch.frame):
        batch.require(columns, f"; items need their text columns ({', '.join(columns)}) or one column named text")


def stream_texts(table: Table, columns: Sequence[str], rows: int) -> Iterator[ItemTexts]:
    """Each row as an item of its own, in the table's order. Each must have text."""
    for batch in table.batches(rows):
        require_text_columns(batch, columns)
        patches = patches_of(batch, columns, table.options)
        items = ItemTexts.of([patch.apply(ItemPatch(patch.id), columns) for patch in patches])
        batch.refuse(pd.Series(items.texts, batch.frame.index) == "", "item {} has no text", batch.frame[ITEM])
        yield items
