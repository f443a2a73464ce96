"""The current version of a Delta table."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pyarrow as pa

from raysys.data.columns import cell_text
from raysys.errors import InputError, first_line
from raysys.platform.locations import Location, copy, file_sizes

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG = "_delta_log"


def is_table(folder: Location) -> bool:
    return (folder / LOG).is_dir()


def current_files(folder: Location) -> list[tuple[str, dict[str, str | None]]] | None:
    """Their names and partition values, oldest first. None if they cannot be read without the library.

    That is so when rows are deleted, or columns renamed, without rewriting the files.
    """
    import pyarrow.dataset as ds
    from deltalake.exceptions import DeltaProtocolError

    with _opened(folder, LOG) as table:
        try:
            fragments = list(table.to_pyarrow_dataset().get_fragments())
        except DeltaProtocolError:
            return None
        added = pa.table(table.get_add_actions()).select(["path", "modification_time"]).to_pylist()
        columns = table.metadata().partition_columns
    written = {unquote(file["path"]): file["modification_time"] for file in added}
    files = []
    for fragment in sorted(fragments, key=lambda it: (written[it.path], it.path)):
        values = ds.get_partition_keys(fragment.partition_expression)  # with the files' statistics among them
        files.append((fragment.path, {name: _text(values.get(name)) for name in columns}))
    return files


@contextmanager
def scanned(folder: Location) -> Iterator[pa.RecordBatchReader]:
    with _opened(folder, "") as table:
        # One thread, so that the rows come in the same order each time.
        rows = table.scan(session_config={"datafusion.execution.target_partitions": "1"})
        yield pa.RecordBatchReader.from_stream(rows)


def _text(value: object) -> str | None:
    return None if value is None else cell_text(value)


@contextmanager
def _opened(folder: Location, needed: str) -> Iterator[DeltaTable]:
    """From S3, the `needed` subfolder is copied first: the library's own client finds credentials by other rules."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory(prefix="raysys-") as scratch:
        if not isinstance(folder, Path):
            source = folder / needed if needed else folder
            for name in (name for name in file_sizes(source) if name and not name.endswith("/")):
                copy(source / name, Path(scratch, needed, name))
        try:
            yield DeltaTable(folder if isinstance(folder, Path) else scratch)
        except DeltaError as error:
            raise InputError(f"{folder}: cannot read the Delta table: {first_line(error)}") from None
