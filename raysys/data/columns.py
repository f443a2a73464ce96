"""Column names, and which header of a table holds which role."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Final

from raysys.config import ReadSettings, Role
from raysys.errors import InputError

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
PROFILE: Final = "profile"
TEXT: Final = "text"
ATTRIBUTES: Final = "attributes"
EXPIRES: Final = "expires_at"
REMOVED: Final = "removed"

# Between the values of a list. Its second character counts as white space, so in prose it reads as a comma.
LIST_SEPARATOR = ",\x1f"

# Tried only when no header is the role's own name.
ALIASES: dict[Role, list[str]] = {
    USER: ["user", "uid", "customerid", "visitorid", "memberid"],
    ITEM: ["item", "movieid", "productid", "articleid", "docid", "sku"],
    RATING: ["ratings", "stars"],
    TYPE: ["eventtype", "event", "action"],
    TIME: ["position", "time", "datetime", "date", "eventtime", "createdat"],
    EMBEDDING: ["vector", "factors"],
}


@lru_cache(1024)
def plain(name: str) -> str:
    """A name without case, spacing or punctuation: `User ID` and `userId` agree."""
    return re.sub(r"[\W_]", "", name.casefold())


def candidates(headers: Sequence[str], role: Role, options: ReadSettings, *, sole_id: bool) -> list[int]:
    """Positions of the headers that best fit a role. In a table with one id column, that may be called `id`."""
    chosen = options.column_for(role)
    if chosen == "":
        return []
    if chosen is not None and headers.count(chosen) == 1:
        return [headers.index(chosen)]
    tiers = [[plain(chosen)]] if chosen else []
    tiers += [[plain(role)], ALIASES.get(role, []), ["id"] if sole_id else []]
    matches = ([place for place, header in enumerate(headers) if plain(header) in tier] for tier in tiers)
    return next(filter(None, matches), [])


def assign_roles(
    headers: Sequence[str], required: Sequence[Role], optional: Sequence[Role], options: ReadSettings, origin: str
) -> dict[int, Role]:
    """The role of each recognised header, by position."""
    roles = {}
    for role in (*required, *optional):
        sole_id = role in (USER, ITEM) and not {USER, ITEM} <= set(required)
        places = candidates(headers, role, options, sole_id=sole_id)
        if len(places) > 1:
            names = " and ".join(f"'{headers[place]}'" for place in places)
            raise InputError(f"{origin}: {names} could each be {role}; choose one with --column {role}=NAME")
        if places:
            roles[places[0]] = role
        elif role in required or options.columns.get(role):
            raise InputError(
                f"{origin}: no {options.columns.get(role) or role} column among {listed(headers)}; "
                f"name it with --column {role}=NAME, or pass --header if the file has no header row"
            )
    return roles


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
