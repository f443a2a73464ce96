"""Reading the items table: which columns are text, and each item's text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from raysys.config import ReadSettings
from raysys.data.columns import ATTRIBUTES, EXPIRES, ITEM, TEXT, item_text, listed, plain
from raysys.data.tables import Batch, Source, Table
from raysys.errors import InputError

NOT_TEXT_NAME = re.compile(
    r"(?i:(^|[\W_])(id|ids|url|uri|link|sku|uuid|asin|split|attributes|expires_at))$|[a-z](Id|ID|Url|URL)$"
)
NOT_TEXT_VALUE = re.compile(r"(?i)\s*(\w+://\S+|www\.\S+|true|false|[0-9a-f-]{16,}|\S+\.(jpe?g|png|gif|webp))\s*")
WORD = re.compile(r"[^\W\d_]{2}")


class ItemTexts(NamedTuple):
    ids: list[str]
    texts: list[str]


def items_table(source: Source, options: ReadSettings) -> Table:
    return Table(source, "items", [ITEM], [ATTRIBUTES, EXPIRES], others=True, options=options)


def choose_text_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that mostly hold words. Values decide, not types, so every format gives the same choice."""

    def holds_words(values: pd.Series) -> bool:
        sample = [value for value in values.dropna().head(1000) if value.strip()]
        return 2 * sum(bool(WORD.search(it)) and not NOT_TEXT_VALUE.fullmatch(it) for it in sample) > len(sample)

    return [name for name in frame if not NOT_TEXT_NAME.search(name) and holds_words(frame[name])]


def texts_of(batch: Batch, columns: Sequence[str]) -> pd.Series:
    if TEXT not in map(plain, batch.frame):
        batch.require(columns, f"; items need their text columns ({', '.join(columns)}) or one column named text")
    return pd.Series([item_text(fields, columns) for fields in batch.records()], batch.frame.index, dtype="str")


def read_catalogue(
    table: Table, columns: Sequence[str] | None, text_required: bool = True
) -> tuple[ItemTexts, list[str]]:
    """Every item, in order of id, and the text columns used. An item may repeat only with the same text.

    Files of `text` beside files of other columns, such as an export beside a catalogue, are later news and prevail.
    """
    batches = list(table.batches())
    originals = [batch for batch in batches if TEXT not in batch.frame] or batches
    frame = pd.concat([batch.frame for batch in originals])
    if not (columns := list(columns or choose_text_columns(frame))) and text_required:
        raise InputError(f"{table.origin}: no column of text among {listed(list(frame))}; name one with --text-columns")
    texts: dict[str, str] = {}
    for batch in originals:
        batch.require(columns)
        for row, item, text in zip(batch.frame.index, batch.frame[ITEM], texts_of(batch, columns), strict=True):
            if texts.setdefault(item, text) != text:
                raise InputError(f"{batch.origin}, row {row}: item_id {item!r} appears again with another text")
    for batch in (batch for batch in batches if TEXT in batch.frame and originals is not batches):
        news = zip(batch.frame[ITEM], texts_of(batch, columns), strict=True)
        texts |= {item: text or texts.get(item, "") for item, text in news}
    ids = sorted(texts)
    return ItemTexts(ids, [texts[item] for item in ids]), columns


def stream_texts(
    table: Table, columns: Sequence[str], rows: int, wanted: Callable[[str, str], bool] = lambda item, text: True
) -> Iterator[ItemTexts]:
    """The items that are `wanted`, given their id and text, in the table's order. Each must have text."""
    for batch in table.batches(rows):
        ids, texts = batch.frame[ITEM], texts_of(batch, columns)
        chosen = list(map(wanted, ids.tolist(), texts.tolist()))
        batch.refuse(texts[chosen] == "", "item {} has no text", ids)
        if any(chosen):
            yield ItemTexts(ids[chosen].tolist(), texts[chosen].tolist())
