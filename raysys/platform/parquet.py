"""Whole Parquet files, local or on S3."""

import pyarrow as pa
import pyarrow.parquet as pq

from raysys.platform.locations import Location, drafted, fetched


def save_parquet(table: pa.Table, path: Location) -> None:
    with drafted(path) as draft:
        pq.write_table(table, draft)


def load_parquet(path: Location, columns: list[str] | None = None) -> pa.Table:
    with fetched(path) as file:
        return pq.read_table(file, columns=columns)
