"""Reading the items table: which columns are text, and each item's text."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from raysys.config import ReadSettings
from raysys.data.columns import ITEM, TEXT, item_text, listed, plain
from raysys.data.tables import Batch, Source, Table
from raysys.errors import InputError

NOT_TEXT_NAME = re.compile(r"(?i:(^|[\W_])(id|ids|url|uri|link|sku|uuid|asin|split))$|[a-z](Id|ID|Url|URL)$|^$")
NOT_TEXT_VALUE = re.compile(r"(?i)\s*(\w+://\S+|www\.\S+|true|false|[0-9a-f-]{16,}|\S+\.(jpe?g|png|gif|webp))\s*")
WORD = re.compile(r"[^\W\d_]{2}")


class ItemTexts(NamedTuple):
    ids: list[str]
    texts: list[str]


def items_table(source: Source, options: ReadSettings) -> Table:
    return Table(source, "items", [ITEM], others=True, options=options)


def choose_text_columns(frame: pd.DataFrame, origin: str) -> list[str]:
    """The columns that mostly hold words. Values decide, not types, so every format gives the same choice."""

    def holds_words(values: pd.Series) -> bool:
        sample = [value for value in values.dropna().head(1000) if value.strip()]
        return 2 * sum(bool(WORD.search(it)) and not NOT_TEXT_VALUE.fullmatch(it) for it in sample) > len(sample)

    chosen = [name for name in frame if not NOT_TEXT_NAME.search(name) and holds_words(frame[name])]
    if not chosen:
        raise InputError(f"{origin}: no column of text among {listed(list(frame))}; name one with --text-columns")
    return chosen


def texts_of(batch: Batch, columns: Sequence[str]) -> pd.Series:
    present = {plain(name) for name in batch.frame}
    if TEXT not in present and (missing := [name for name in columns if plain(name) not in present]):
        raise InputError(
            f"{batch.origin}: no {listed(missing)} column among {listed(list(batch.frame))}; "
            f"items need their text columns ({', '.join(columns)}) or one column named text"
        )
    names = list(batch.frame)
    rows = zip(*(batch.frame[name].tolist() for name in names), strict=True)
    texts = [item_text(dict(zip(names, row, strict=True)), columns) for row in rows]
    return pd.Series(texts, index=batch.frame.index, dtype="str")


def read_catalogue(table: Table, columns: Sequence[str] | None) -> tuple[ItemTexts, list[str]]:
    """Every item, in order of id, and the text columns used. An item may repeat only with the same text."""
    batches = list(table.batches())
    columns = list(columns or choose_text_columns(pd.concat([batch.frame for batch in batches]), table.origin))
    texts: dict[str, str] = {}
    for batch in batches:
        if missing := [name for name in columns if plain(name) not in map(plain, batch.frame)]:
            raise InputError(f"{batch.origin}: no {listed(missing)} column among {listed(list(batch.frame))}")
        for row, item, text in zip(batch.frame.index, batch.frame[ITEM], texts_of(batch, columns), strict=True):
            if texts.setdefault(item, text) != text:
                raise InputError(f"{batch.origin}, row {row}: item_id {item!r} appears again with another text")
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
