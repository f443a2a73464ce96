"""The database as Parquet tables that `raysys train` reads."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from raysys.data.columns import ITEM, USER
from raysys.data.exports import TYPE_WEIGHTS
from raysys.data.instants import LAST
from raysys.live.database import Database
from raysys.live.online import METRICS, online_metrics
from raysys.platform.locations import Location, drafted

ROWS_AT_ONCE = 1 << 16
FIRST = -2208988800.0  # 1900-01-01, before which not every reader of tables has dates
TIME = pa.timestamp("us")  # in UTC
KINDS = {"timestamp": TIME, "published_at": TIME, "expires_at": TIME, "value": pa.float64(), "rank": pa.int32()}
KINDS |= {"cold": pa.bool_(), "removed": pa.bool_(), "restored": pa.bool_()}
KINDS |= dict(zip(METRICS, (pa.int64(), pa.int64(), pa.float64(), pa.float64()), strict=True))


def export_tables(url: str, folder: Location) -> dict[str, int]:
    database = Database(url)
    database.migrate(create=False)
    _, items, _, events, shown, removed = database.tables
    # Items come last, so that every item that an exported event names is there.
    queries = {
        "events": sa.select(*events.c["user_id", "item_id", "type", "timestamp", "value", "event_id"]).order_by(
            events.c.number
        ),
        "impressions": sa.select(*shown.c["model", "request_id", "user_id", "item_id", "rank", "cold", "timestamp"]),
        "removed_users": sa.select(removed.c.id.label("user_id")),
        "items": sa.select(
            items.c.id.label("item_id"),
            *items.c["text", "attributes", "published_at", "expires_at", "removed", "restored"],
        ).where(items.c.posted | items.c.removed),
    }
    counts = {}
    for name, query in queries.items():
        names, batches = list(query.selected_columns.keys()), _streamed(database, query)
        notes = partial(_type_weights, database) if name == "events" else dict
        counts[name] = _write(names, batches, folder / f"{name}.parquet", notes)
    metrics = [tuple(row.values()) for row in online_metrics(database)]
    counts["online_metrics"] = _write(["model", *METRICS], [metrics], folder / "online_metrics.parquet")
    database.engine.dispose()
    return counts


def _streamed(database: Database, query: sa.Select) -> Iterator[Sequence[Any]]:
    with database.transaction() as connection:
        yield from connection.execution_options(yield_per=ROWS_AT_ONCE).execute(query).partitions()


def _type_weights(database: Database) -> dict[bytes, str]:
    events = database.tables.events.c
    latest = sa.select(sa.func.max(events.number)).where(events.type.is_not(None)).group_by(events.type)
    weights = database.rows(sa.select(events.type, events.weight).where(events.number.in_(latest)))
    return {TYPE_WEIGHTS: json.dumps(dict(map(tuple, weights)))}


def _write(
    names: list[str], batches: Iterable[Sequence[Any]], path: Location, notes: Callable[[], dict[bytes, str]] = dict
) -> int:
    """`notes` go into the file's metadata, once its rows are written. Rows with a blank id name nothing."""
    schema, rows = pa.schema({name: KINDS.get(name, pa.string()) for name in names}), 0
    ids = [place for place, name in enumerate(names) if name in (USER, ITEM)]
    with drafted(path) as draft, pq.ParquetWriter(draft, schema) as writer:
        for batch in batches:
            if named := [row for row in batch if all(row[place].strip() for place in ids)]:
                columns = zip(schema, zip(*named, strict=True), strict=True)
                cells = [list(map(_micros, it)) if field.type == TIME else it for field, it in columns]
                writer.write_table(pa.table(cells, schema=schema))
                rows += len(named)
        writer.add_key_value_metadata(notes())
    return rows


def _micros(seconds: float | None) -> int | None:
    """Never is written as 9999-12-31, since a null says nothing."""
    return None if seconds is None else round(min(max(seconds, FIRST), LAST) * 1e6)
