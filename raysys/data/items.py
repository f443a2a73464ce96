"""Reading the items table: what each row says of its item."""

import json
import math
from collections.abc import Container, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from raysys.config import ReadSettings
from raysys.data.batch import Batch
from raysys.data.cells import TRUTHS
from raysys.data.columns import ATTRIBUTES, EXPIRES, ITEM, PUBLISHED, REMOVED, TEXT, listed, plain
from raysys.data.instants import LAST
from raysys.data.orders import as_items, user_column
from raysys.data.patch import ItemPatch
from raysys.data.problems import Problems
from raysys.data.tables import BATCH_ROWS, Source, Table
from raysys.data.text_columns import choose_text_columns, joined, title_first
from raysys.data.times import expiries, publications
from raysys.errors import InputError

MAX_ROWS = 60_000_000
BYTES_A_ROW = 3000  # in the process that reads a catalogue
RESTORED = "restored"  # in an export: the item was brought back after a removal
EXPORTED = {ITEM, TEXT, ATTRIBUTES, EXPIRES, REMOVED}


class ItemTexts(NamedTuple):
    ids: list[str]
    texts: list[str]

    @classmethod
    def of(cls, items: Sequence[ItemPatch]) -> ItemTexts:
        return cls([item.id for item in items], [item.text or "" for item in items])

    def has_text(self) -> np.ndarray:
        return np.array([bool(text) for text in self.texts])


class ItemsRead(NamedTuple):
    items: list[ItemPatch]  # in order of id
    text_columns: list[str]
    uses: dict[str, str | None]  # of each header
    later_rows: int  # that prevailed over an earlier row of their item
    order_lines: int  # that the items were taken from


@dataclass(frozen=True)
class ItemsTable(Table):
    """Order lines come back as one row for each item."""

    text_columns: Sequence[str] = ()  # kept even if they vary by order

    def scan(self, problems: Problems, rows: int = BATCH_ROWS) -> Generator[Batch]:
        by_kind = groupby(super().scan(problems, rows), lambda batch: user_column(batch, self.options) is not None)
        for has_users, batches in by_kind:
            for batch in as_items(list(batches), self.text_columns, self.options) if has_users else batches:
                yield from batch.split(rows)


def items_table(source: Source, options: ReadSettings) -> ItemsTable:
    return ItemsTable(source, "items", [ITEM], [ATTRIBUTES, PUBLISHED, EXPIRES, REMOVED], others=True, options=options)


def is_export(batch: Batch) -> bool:
    return set(batch.frame) - {RESTORED, PUBLISHED, *batch.layout.from_folders} == EXPORTED


def read_catalogue(
    tables: Sequence[Table], columns: Sequence[str] | None, text_required: bool = True
) -> tuple[list[ItemPatch], list[str]]:
    """Every item, in order of id, and the text columns used."""
    return load_catalogue(tables, columns, text_required)[:2]


def load_catalogue(tables: Sequence[Table], columns: Sequence[str] | None, text_required: bool = True) -> ItemsRead:
    """Later rows prevail.

    Exports, and files of `text` beside files of other columns, are news. They come last, wherever they are named.
    """
    problems = Problems()
    if not (read := list(_within_limit(tables, columns, problems))):
        problems.report()
        raise InputError(f"{tables[0].origin}: the table is empty")
    read.sort(key=lambda it: _lateness(it[0]))
    batches = [batch for batch, _ in read]
    originals = [batch for batch in batches if _lateness(batch) == _lateness(batches[0])]
    columns = _text_columns(originals, columns, text_required, problems)
    items: dict[str, ItemPatch] = {}
    for batch, options in read:
        for patch in patches_of(batch, columns, options):
            items[patch.id] = patch.apply(items.get(patch.id) or ItemPatch(patch.id), columns)
    problems.report()
    later_rows = sum(len(batch.frame) for batch in batches) - len(items)
    order_lines = sum({batch.origin: batch.layout.order_lines for batch in batches}.values())
    return ItemsRead([items[item] for item in sorted(items)], columns, _uses(batches, columns), later_rows, order_lines)


def _within_limit(
    tables: Sequence[Table], columns: Sequence[str] | None, problems: Problems
) -> Iterator[tuple[Batch, ReadSettings]]:
    """Batches are quick to read and small, so too large a catalogue is refused before its items are unpacked."""
    rows, fitting = 0, psutil.virtual_memory().total // BYTES_A_ROW
    for table in tables:
        for batch in _keeping(table, columns).scan(problems):
            if (rows := rows + len(batch.frame)) > min(MAX_ROWS, fitting):
                cause = "which is the limit" if fitting > MAX_ROWS else "which is all that this machine's memory holds"
                raise InputError(f"{table.origin}: more than {min(MAX_ROWS, fitting):,} rows of items, {cause}")
            yield batch, table.options


def _keeping(table: Table, columns: Sequence[str] | None) -> Table:
    return replace(table, text_columns=columns or ()) if isinstance(table, ItemsTable) else table


def _lateness(batch: Batch) -> tuple[bool, bool]:
    return is_export(batch), TEXT in map(plain, batch.frame)


def _text_columns(batches: list[Batch], chosen: Sequence[str] | None, required: bool, problems: Problems) -> list[str]:
    frame = joined([batch.frame[sorted(EXPORTED)] if is_export(batch) else batch.frame for batch in batches])
    columns = list({plain(name): name for name in chosen or choose_text_columns(frame)}.values())
    if required and not columns:
        headers = listed(list(batches[0].layout.names))
        problems.note(batches[0].origin, f"no column of text among {headers}; name one with --text-columns")
    for batch in batches:
        with problems.noting(batch.origin):
            batch.require([] if is_export(batch) else columns)
    return title_first(frame, columns)


def _uses(batches: list[Batch], columns: Sequence[str]) -> dict[str, str | None]:
    texts = {TEXT, *map(plain, columns)}

    def use(name: str | None) -> str | None:
        if name is None or name in (ITEM, ATTRIBUTES, PUBLISHED, EXPIRES, REMOVED):
            return name
        return TEXT if plain(name) in texts else "attribute"

    named = (batch.layout.names for batch in batches if not is_export(batch))
    return {header: use(name) for names in named for header, name in names.items()}


def patches_of(batch: Batch, columns: Sequence[str], options: ReadSettings) -> Iterator[ItemPatch]:
    """An empty cell says nothing, while a null in the JSON object of `attributes` deletes."""
    exported = is_export(batch)
    with batch.gathering() as batch:
        dates = publications(batch, options), expiries(batch, options)
        rows = zip(batch.records(), *dates, _removals(batch), _nested(batch), strict=True)
    for record, publication, expiry, removed, nested in rows:
        item = str(record.pop(ITEM))
        cells = {
            name: cell
            for name, cell in record.items()
            if isinstance(cell, str) and name not in (ATTRIBUTES, EXPIRES, REMOVED)
        }
        expires = None if math.isnan(expiry) else math.inf if expiry >= LAST else expiry
        if exported:
            patch = ItemPatch.of(item, {}, columns, nested, expires, removed)._replace(text=cells.get(TEXT))
        else:
            patch = ItemPatch.of(item, cells, columns, nested, expires, removed)
        yield patch if math.isnan(publication) else patch._replace(published=publication)


def _removals(batch: Batch) -> list[bool | None]:
    if REMOVED not in batch.frame:
        return [None] * len(batch.frame)
    cells = batch.frame[REMOVED].fillna("").str.strip().str.lower()
    cause = f"{REMOVED} {{}} is neither true nor false; ignore the column with --column {REMOVED}="
    batch.refuse(~cells.isin(["", *TRUTHS]), cause, batch.frame[REMOVED])
    if is_export(batch):  # there, false only means that the service has not removed the item
        cells = cells.where((cells == "true") | (batch.frame.get(RESTORED) == "true"), "")
    return [TRUTHS.get(cell) for cell in cells.tolist()]


def _nested(batch: Batch) -> list[dict[str, object]]:
    if ATTRIBUTES not in batch.frame:
        return [{}] * len(batch.frame)
    objects = [_object(cell) for cell in batch.frame[ATTRIBUTES].tolist()]
    broken = pd.Series([it is None for it in objects], batch.frame.index)
    batch.refuse(broken, f"{ATTRIBUTES} {{}} is not a JSON object", batch.frame[ATTRIBUTES])
    return [it or {} for it in objects]


def _object(cell: object) -> dict[str, object] | None:
    if not isinstance(cell, str) or not cell.startswith("{"):
        return {ATTRIBUTES: cell} if isinstance(cell, str) else {}
    try:
        return json.loads(cell)
    except json.JSONDecodeError:
        return None


def require_text_columns(batch: Batch, columns: Sequence[str]) -> None:
    if TEXT not in map(plain, batch.frame):
        batch.require(columns, f"; items need their text columns ({', '.join(columns)}) or one column named text")


def stream_texts(
    table: Table, columns: Sequence[str], rows: int, known: Container[str] | None = None
) -> Iterator[ItemTexts]:
    """Each row as an item of its own, in the table's order. Each must have text, unless its id is `known`."""

    def texts(batch: Batch) -> ItemTexts:
        if known is None:
            require_text_columns(batch, columns)
        patches = patches_of(batch, columns, table.options)
        items = ItemTexts.of([patch.apply(ItemPatch(patch.id), columns) for patch in patches])
        lacks = [not text and item not in (known or ()) for item, text in zip(*items, strict=True)]
        cause = "item {} has no text" if known is None else "item {} is not in the model, and has no text"
        batch.refuse(batch.frame[ITEM].notna() & np.array(lacks, bool), cause, batch.frame[ITEM])
        return items

    return _keeping(table, columns).checked(texts, rows)
