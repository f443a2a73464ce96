"""A flat table of order lines as a catalogue: one row for each item, with only the columns that are about it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from raysys.config import ReadSettings, Role
from raysys.data.batch import Batch, Layout
from raysys.data.columns import (
    ATTRIBUTES,
    EXPIRES,
    ITEM,
    PUBLISHED,
    QUANTITY,
    RATING,
    REMOVED,
    SPLIT,
    TIME,
    USER,
    plain,
)
from raysys.data.roles import candidates
from raysys.data.text_columns import choose_text_columns, joined
from raysys.data.times import times

# A weight or a type may as well be the item's, so their values decide.
OF_THE_LINE: tuple[Role, ...] = (USER, TIME, RATING, QUANTITY, SPLIT)
OF_THE_ITEM = (ITEM, ATTRIBUTES, PUBLISHED, EXPIRES, REMOVED)
DESCRIPTION = re.compile(r"(item|product|lineitem)?(title|name|description)")
USERS_AN_ITEM = 1.1  # with fewer, the user column holds each item's owner
# How often a column of the item may change between its lines. Text is respelled more often than that, so it is held
# against how often it changes between the lines of a user.
ATTRIBUTE_CHANGES, TEXT_CHANGES = 0.05, 0.75


def user_column(batch: Batch, options: ReadSettings) -> str | None:
    return _column_of(list(batch.frame), USER, options)


def as_items(batches: list[Batch], text_columns: Sequence[str], options: ReadSettings) -> Iterator[Batch]:
    """Batches with a user column: as they are, or if they are order lines, the latest that they say of each item."""
    lines = joined([batch.frame for batch in batches])
    texts = [name for name in lines if name != ITEM and lines[name].dtype != float]
    lines = lines.assign(**{name: lines[name].mask(lines[name].str.strip() == "") for name in texts})
    user = _column_of(list(lines), USER, options)
    named = lines[[ITEM, user]].dropna()
    if len(named.drop_duplicates()) <= USERS_AN_ITEM * named[ITEM].nunique():
        yield from batches
        return
    when = np.concatenate([times(it, options, _column_of(list(it.frame), TIME, options) or TIME) for it in batches])
    # Guests' lines count only where no customer's says anything, since notes on stock (`damaged`) are among them.
    order = np.lexsort((np.nan_to_num(when, nan=-np.inf), lines[user].notna()))
    lines = lines.iloc[order].reset_index(drop=True)
    kept = _columns_of_items(lines, user, text_columns, options)
    latest = lines[kept].groupby(ITEM, sort=False).last().reset_index()
    kept_names = set(map(plain, kept))
    names = {
        header: name if name and plain(name) in kept_names else None
        for batch in batches
        for header, name in batch.layout.names.items()
    }
    latest.index += 1
    origin = f"the items of {batches[0].origin}"
    yield replace(batches[0], frame=latest, origin=origin, layout=Layout(names, order_lines=len(lines)))


def _column_of(names: list[str], role: Role, options: ReadSettings) -> str | None:
    return next((names[place] for place in candidates(names, role, options)), None)


def _columns_of_items(lines: pd.DataFrame, user: str | None, chosen: Sequence[str], options: ReadSettings) -> list[str]:
    """`lines` are in order of time."""
    of_the_line = {_column_of(list(lines), role, options) for role in OF_THE_LINE}
    open_ones = [name for name in lines if name not in of_the_line and name not in OF_THE_ITEM]
    items, users = pd.factorize(lines[ITEM])[0], pd.factorize(lines[user])[0]
    same_item, same_user = _neighbours(items, users), _neighbours(users, items)
    worded = choose_text_columns(lines[open_ones])

    def is_of_items(name: str) -> bool:
        values, distinct = pd.factorize(lines[name])
        by_item, by_user = _changes(values, same_item), _changes(values, same_user)
        if by_item == 0:
            return len(distinct) > 1 or by_user > 0
        return by_item < TEXT_CHANGES * by_user and (name in worded or by_item <= ATTRIBUTE_CHANGES)

    kept = {plain(name) for name in (*OF_THE_ITEM, *chosen, *filter(is_of_items, open_ones))}
    # Where items have few lines each, even a description may change at most of them.
    if not any(plain(name) in kept for name in worded):
        kept |= {plain(name) for name in worded if DESCRIPTION.fullmatch(plain(name))}
    return [name for name in lines if plain(name) in kept]


def _neighbours(shared: np.ndarray, differing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of lines that follow each other among those with one value of `shared`, and differ in the other."""
    order = shared.argsort(kind="stable")
    before, after = order[:-1], order[1:]
    chosen = (shared[before] == shared[after]) & (shared[before] >= 0) & (differing[before] != differing[after])
    return before[chosen], after[chosen]


def _changes(values: np.ndarray, pairs: tuple[np.ndarray, np.ndarray]) -> float:
    return float((values[pairs[0]] != values[pairs[1]]).mean()) if len(pairs[0]) else 1.0
