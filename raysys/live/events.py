"""Stored events and impressions, and the removal of users."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from raysys.live.database import Database
from raysys.live.items import note_likes_changed
from raysys.live.state import Write, writing

USER_EVENTS = 10_000  # the latest that shape a user's list
ITEM_EVENTS = 256  # the latest that move an item
IDS_AT_ONCE = 10_000


class Event(NamedTuple):
    event_id: str
    user_id: str
    item_id: str
    type: str | None
    weight: float  # of the type, when it arrived
    timestamp: float
    value: float | None


class Impression(NamedTuple):
    model: str
    request_id: str
    user_id: str
    item_id: str
    rank: int
    cold: bool


def _of_present_users(database: Database, write: Write, rows: Sequence[Any]) -> list[dict[str, Any]]:
    removed = database.tables.removed_users.c.id
    gone = set(write.execute(sa.select(removed).where(removed.in_({row.user_id for row in rows}))).scalars())
    return [row._asdict() for row in rows if row.user_id not in gone]


def add_events(database: Database, events: Sequence[Event]) -> int:
    """Returns how many were new. A removed user's are dropped, so that a late retry cannot bring them back."""
    table = database.tables.events
    with writing(database) as write:
        if not (rows := _of_present_users(database, write, events)):
            return 0
        statement = database.insert(table).values(received=time.time()).on_conflict_do_nothing()
        added = write.execute(statement.returning(table.c.item_id, table.c.weight), rows).all()
        note_likes_changed(database, write, list({row.item_id for row in added if row.weight}))
    return len(added)


def add_impressions(database: Database, impressions: Sequence[Impression]) -> None:
    with writing(database) as write:
        if rows := _of_present_users(database, write, impressions):
            write.execute(database.tables.impressions.insert().values(timestamp=time.time()), rows)


def _strongest(rows: Iterable[Any]) -> dict[str, float]:
    """As in training: a pair keeps its first time and its greatest weight, and a dislike outweighs any like."""
    weights: dict[str, float] = {}
    for partner, weight, *_ in sorted(rows, key=lambda row: tuple(row[2:])):
        earlier = weights.get(partner, 0)
        weights[partner] = -1.0 if min(weight, earlier) < 0 else max(weight, earlier)
    return weights


def _partners(database: Database, own: str, other: str, ids: Sequence[str], limit: int) -> list[dict[str, float]]:
    events = database.tables.events.c
    query = (
        sa.select(events[other], events.weight, events.timestamp, events.number)
        .where(events[own] == sa.bindparam("id"), events.weight != 0)
        .order_by(events.number.desc())
        .limit(limit)
    )
    with database.transaction() as connection:
        return [_strongest(connection.execute(query, {"id": it})) for it in ids]


def histories(database: Database, users: Sequence[str]) -> list[dict[str, float]]:
    """Each user's items with their weights, oldest first."""
    return _partners(database, "user_id", "item_id", users, USER_EVENTS)


def fans(database: Database, items: Sequence[str]) -> list[dict[str, float]]:
    """Each item's latest likers, with their weights."""
    found = _partners(database, "item_id", "user_id", items, ITEM_EVENTS)
    return [{user: weight for user, weight in users.items() if weight > 0} for users in found]


def remove_users(database: Database, ids: Sequence[str]) -> None:
    """Only their ids are kept, which is what keeps them out of every later model's audiences."""
    tables = database.tables
    with writing(database) as write:
        own = tables.events.c.user_id.in_(ids)
        liked = write.execute(sa.select(tables.events.c.item_id).where(own).distinct()).scalars().all()
        for start in range(0, len(liked), IDS_AT_ONCE):
            note_likes_changed(database, write, liked[start : start + IDS_AT_ONCE])
        write.execute(tables.events.delete().where(own))
        write.execute(tables.impressions.delete().where(tables.impressions.c.user_id.in_(ids)))
        version = write.changes["removals"] = write.next_version()
        rows = [{"id": user, "version": version} for user in set(ids)]
        write.execute(database.insert(tables.removed_users).on_conflict_do_nothing(), rows)
    database.scrub()


def removed_since(database: Database, version: int) -> list[str]:
    removed = database.tables.removed_users.c
    return [row.id for row in database.rows(sa.select(removed.id).where(removed.version > version))]
