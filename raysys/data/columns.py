"""Column names, and the text of cells."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final

USER: Final = "user_id"
ITEM: Final = "item_id"
RATING: Final = "rating"
WEIGHT: Final = "weight"
QUANTITY: Final = "quantity"
ACTION: Final = "action"
AMOUNT: Final = "amount"
TYPE: Final = "type"
TIME: Final = "timestamp"
SPLIT: Final = "split"
EMBEDDING: Final = "embedding"
RANK: Final = "rank"
SCORE: Final = "score"
SIMILAR: Final = "similar_id"
QUERY: Final = "query"
BECAUSE: Final = "because"
PROFILE: Final = "profile"
TEXT: Final = "text"
ATTRIBUTES: Final = "attributes"
PUBLISHED: Final = "published_at"
EXPIRES: Final = "expires_at"
REMOVED: Final = "removed"

# Between the values of a list. Its second character counts as white space, so in prose it reads as a comma.
LIST_SEPARATOR = ",\x1f"


@lru_cache(1024)
def plain(name: str) -> str:
    """A name without case, spacing or punctuation: `User ID` and `userId` agree."""
    return re.sub(r"[\W_]", "", name.casefold())


def cell_text(value: object) -> str:
    """A JSON value as the table reader would give it."""
    if isinstance(value, list):
        return LIST_SEPARATOR.join(cell_text(part) for part in value if part is not None)
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")


def value_text(value: object) -> str:
    """The one spelling by which a value is matched, whether it came from JSON, Parquet or CSV."""
    text = " ".join(cell_text(value).split())
    if text.endswith(".0") and text[:-2].isdigit():
        return text[:-2]
    return text.lower() if text.lower() in ("true", "false") else text


def _cells(fields: Mapping[str, object]) -> dict[str, str]:
    return {plain(name): " ".join(value.split()) if isinstance(value, str) else "" for name, value in fields.items()}


def profile_text(fields: Mapping[str, object], columns: Sequence[str]) -> str:
    """A user's profile: free text as it is, and each of training's attribute columns as `name: value`."""
    cells = _cells(fields)
    names = {plain(column): column for column in (*columns, PROFILE, TEXT) if cells.get(plain(column))}
    return ", ".join(
        cells[key] if key in (PROFILE, TEXT) else f"{name}: {value_text(cells[key])}" for key, name in names.items()
    )


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:30]) + (", ..." if len(names) > 30 else "")
