"""Which columns of an items table hold its text."""

import re
from collections.abc import Sequence

import pandas as pd

from raysys.data.columns import plain
from raysys.data.patch import TITLES

NOT_TEXT_NAME = re.compile(
    r"(?i:(^|[\W_])(id|ids|url|uri|link|sku|uuid|asin|split|attributes|published_at|expires_at|removed))$"
    r"|[a-z](Id|ID|Url|URL)$"
)
NOT_TEXT_VALUE = re.compile(r"(?i)\s*(\w+://\S+|www\.\S+|true|false|[0-9a-f-]{16,}|\S+\.(jpe?g|png|gif|webp))\s*")
WORD = re.compile(r"[^\W\d_]{2}")
NEVER_CUT = 256  # bytes


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Their rows, with `title` and `Title` as one column under its first spelling."""
    spelling: dict[str, str] = {}
    renamed = [frame.rename(columns=lambda name: spelling.setdefault(plain(name), name)) for frame in frames]
    return pd.concat(renamed, ignore_index=True)


def choose_text_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that mostly hold words. Values decide, not types, so every format gives the same choice."""
    worded = [name for name in frame if not NOT_TEXT_NAME.search(name) and _holds_words(frame[name])]
    return [name for name in worded if not any(_repeats(frame, name, other) for other in worded)]


def title_first(frame: pd.DataFrame, columns: list[str]) -> list[str]:
    """Where a text is long enough to be cut, the title goes first and the others follow from short to long."""
    if len(columns) < 2:
        return columns
    cells = frame.rename(columns=plain).reindex(columns=list(map(plain, columns))).astype("str").fillna("")
    sizes = cells.set_axis(columns, axis=1).map(lambda cell: len(cell.encode()))
    if sizes.sum(axis=1).max() <= NEVER_CUT:
        return columns
    return sorted(columns, key=lambda name: (not plain(name).endswith(TITLES), sizes[name].max()))


def _repeats(frame: pd.DataFrame, name: str, other: str) -> bool:
    """Whether a file has the other column twice. The second is then numbered: `Title (3)`, or by DuckDB `Title_1`."""
    numbered = re.fullmatch(r"(.*)( \(\d+\)|_\d+)", name)
    return numbered is not None and plain(numbered[1]) == plain(other) and frame[name].equals(frame[other])


def _holds_words(values: pd.Series) -> bool:
    sample = [value for value in values.dropna().head(1000) if value.strip()]
    return 2 * sum(bool(WORD.search(it)) and not NOT_TEXT_VALUE.fullmatch(it) for it in sample) > len(sample)
