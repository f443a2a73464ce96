"""The log of who was shown what, and its retention."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from raysys.live.database import Database
from raysys.live.events import removed_among


class Impression(NamedTuple):
    model: str
    request_id: str
    user_id: str
    item_id: str
    rank: int
    cold: bool
    timestamp: float


def add_impressions(database: Database, impressions: Sequence[Impression]) -> None:
    """They change no list, so they do not join the writers' queue. A removed user's are dropped."""
    table, removed = database.tables.impressions, removed_among(database, {it.user_id for it in impressions})
    gone = {row.id for row in database.rows(removed)}
    if rows := [it._asdict() for it in impressions if it.user_id not in gone]:
        with database.transaction(writes=True) as connection:
            connection.execute(table.insert(), rows)
    if meanwhile := {row.id for row in database.rows(removed)} - gone:
        with database.transaction(writes=True) as connection:
            connection.execute(table.delete().where(table.c.user_id.in_(meanwhile)))


def drop_old_impressions(database: Database, seconds: float, limit: int) -> int:
    """Delete those among the first `limit` that are older than `seconds`, and count them."""
    table, cutoff = database.tables.impressions, time.time() - seconds
    first = sa.select(table.c.number, table.c.timestamp).order_by(table.c.number)
    oldest, (state,) = database.rows(first.limit(1)), database.rows(database.tables.state.select())
    if not oldest or max(oldest[0].timestamp, state.retention_from) >= cutoff:
        return 0
    chosen = table.c.number.in_(sa.select(first.limit(limit).subquery().c.number)) & (table.c.timestamp < cutoff)
    with database.transaction(writes=True) as connection:
        return connection.execute(table.delete().where(chosen)).rowcount
