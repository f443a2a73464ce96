"""Stored events, and the removal of users."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from raysys.data.actions import CLICKS, UNCART, Action, action_of
from raysys.data.history import NOTHING, History
from raysys.live.database import Database
from raysys.live.items import note_likes_changed
from raysys.live.state import writing

USER_EVENTS = 10_000  # the latest that shape a user's list; as many older ones that are not views do too
ITEM_EVENTS = 256  # the latest that move an item
IDS_AT_ONCE = 10_000
EVENTS_AT_ONCE = 1 << 18


class Event(NamedTuple):
    event_id: str
    user_id: str
    item_id: str
    type: str | None
    weight: float  # of the type, when it arrived
    timestamp: float
    value: float | None


def items_told_of(events: Iterable[Any]) -> set[str]:
    """Those whose likes the events may change. An impression changes none."""
    return {event.item_id for event in events if event.weight or event.type == UNCART}


def removed_among(database: Database, users: Collection[str]) -> sa.Select:
    removed = database.tables.removed_users.c.id
    return sa.select(removed).where(removed.in_(users))


def add_events(database: Database, events: Sequence[Event]) -> int:
    """Returns how many were new. A removed user's are dropped, so that a late retry cannot bring them back."""
    table = database.tables.events
    with writing(database) as write:
        gone = set(write.execute(removed_among(database, {event.user_id for event in events})).scalars())
        if not (rows := [event._asdict() for event in events if event.user_id not in gone]):
            return 0
        statement = (
            database.insert(table).values(received=time.time(), version=write.next_version()).on_conflict_do_nothing()
        )
        added = write.execute(statement.returning(table.c.item_id, table.c.type, table.c.weight), rows).all()
        note_likes_changed(database, write, list(items_told_of(added)))
    return len(added)


def _latest(database: Database, own: str, other: str, limit: int) -> sa.Select:
    """The telling events of one user or item, by their own time and not by their arrival."""
    events = database.tables.events.c
    return (
        sa.select(events[other], events.type, events.weight, events.timestamp, events.number)
        .where(events[own] == sa.bindparam("id"), (events.weight != 0) | (events.type == UNCART))
        .order_by(events.timestamp.desc(), events.number.desc())
        .limit(limit)
    )


def _history(found: Sequence[Sequence[Any]]) -> History:
    """From the rows of `_latest` for each of some users. Its users are their positions."""
    rows = [(place, *row) for place, own in enumerate(found) for row in reversed(own)]
    if not rows:
        return NOTHING
    users, items, types, weights, times, _ = zip(*rows, strict=True)
    return History.of(np.array(users), items, list(map(action_of, types, weights, strict=True)), weights, times)


def histories(database: Database, users: Sequence[str | None]) -> History:
    """Its users are positions in `users`. No flood of views pushes a purchase or a dislike out of it."""
    events, latest = database.tables.events.c, _latest(database, "user_id", "item_id", USER_EVENTS)
    found = []
    with database.transaction() as connection:
        for user in users:
            own = [] if user is None else list(connection.execute(latest, {"id": user}))
            if len(own) == USER_EVENTS:
                older = sa.tuple_(events.timestamp, events.number) < sa.tuple_(own[-1].timestamp, own[-1].number)
                own += connection.execute(latest.where(older, events.type.not_in(CLICKS)), {"id": user})
            found.append(own)
    return _history(found)


def item_histories(database: Database, items: Sequence[str]) -> History:
    """The items' latest events, with ids for both users and items."""
    latest = _latest(database, "item_id", "user_id", ITEM_EVENTS)
    with database.transaction() as connection:
        turned = _history([connection.execute(latest, {"id": item}).all() for item in items])
    return turned._replace(user=turned.item, item=np.array(items, dtype=object)[turned.user])


def approvals(database: Database, after: int, up_to: int, since: float) -> Iterator[History]:
    """Everyone's events of positive weight between two versions, from some time on, with ids for users and items."""
    events = database.tables.events.c
    query = sa.select(events.user_id, events.item_id, events.weight, events.timestamp).where(
        events.version > after, events.version <= up_to, events.weight > 0, events.timestamp >= since
    )
    with database.transaction() as connection:
        for rows in connection.execution_options(yield_per=EVENTS_AT_ONCE).execute(query).partitions():
            users, items, weights, times = zip(*rows, strict=True)
            yield History.of(users, items, Action.VIEW, weights, times)


def known_users(database: Database, users: Collection[str]) -> set[str]:
    """Those who have events, or were removed."""
    own = database.tables.events.c.user_id
    return {row[0] for row in database.rows(sa.select(own).where(own.in_(users)).union(removed_among(database, users)))}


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
    finish_removals(database, version - 1)


def finish_removals(database: Database, version: int) -> bool:
    """Erase what is left of the users removed after `version`. False if it has to be tried again later.

    Impressions are logged without the writers' lock, so some may have slipped in during the removal.
    """
    shown, removed = database.tables.impressions, database.tables.removed_users.c
    with database.transaction(writes=True) as connection:
        connection.execute(
            shown.delete().where(shown.c.user_id.in_(sa.select(removed.id).where(removed.version > version)))
        )
    return database.scrub()


def removed_since(database: Database, version: int) -> list[str]:
    removed = database.tables.removed_users.c
    return [row.id for row in database.rows(sa.select(removed.id).where(removed.version > version))]
