"""The database as Parquet tables that `raysys train` reads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from raysys.live.database import Database
from raysys.live.online import METRICS, online_metrics
from raysys.store.locations import Location, drafted

ROWS_AT_ONCE = 1 << 16
TIME = pa.timestamp("us")  # in UTC
KINDS = {"timestamp": TIME, "expires_at": TIME, "value": pa.float64(), "rank": pa.int32()}
KINDS |= {"cold": pa.bool_(), "removed": pa.bool_()}
KINDS |= dict(zip(METRICS, (pa.int64(), pa.int64(), pa.float64(), pa.float64()), strict=True))


def export_tables(url: str, folder: Location) -> dict[str, int]:
    database = Database(url)
    database.migrate(create=False)
    _, items, _, events, shown, removed = database.tables
    # Items come last, so that every item that an exported event names is there.
    queries = {
        "events": sa.select(*events.c["user_id", "item_id", "type", "timestamp", "value", "event_id"]),
        "impressions": sa.select(*shown.c["model", "request_id", "user_id", "item_id", "rank", "cold", "timestamp"]),
        "removed_users": sa.select(removed.c.id.label("user_id")),
        "items": sa.select(items.c.id.label("item_id"), *items.c["text", "attributes", "expires_at", "removed"]).where(
            items.c.posted | items.c.removed
        ),
    }
    counts = {
        name: _write(list(query.selected_columns.keys()), _streamed(database, query), folder / f"{name}.parquet")
        for name, query in queries.items()
    }
    metrics = [tuple(row.values()) for row in online_metrics(database)]
    counts["online_metrics"] = _write(["model", *METRICS], [metrics], folder / "online_metrics.parquet")
    database.engine.dispose()
    return counts


def _streamed(database: Database, query: sa.Select) -> Iterator[Sequence[Any]]:
    with database.transaction() as connection:
        yield from connection.execution_options(yield_per=ROWS_AT_ONCE).execute(query).partitions()


def _write(names: list[str], batches: Iterable[Sequence[Any]], path: Location) -> int:
    schema, rows = pa.schema({name: KINDS.get(name, pa.string()) for name in names}), 0
    with drafted(path) as draft, pq.ParquetWriter(draft, schema) as writer:
        for batch in filter(None, batches):
            columns = zip(schema, zip(*batch, strict=True), strict=True)
            writer.write_table(
                pa.table([list(map(_micros, it)) if field.type == TIME else it for field, it in columns], schema=schema)
            )
            rows += len(batch)
    return rows


def _micros(seconds: float | None) -> int | None:
    return None if seconds is None or math.isinf(seconds) else round(seconds * 1e6)
