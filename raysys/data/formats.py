"""Opening one file, of any supported format, as DuckDB relations."""

import glob
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysys.config import ReadSettings, TableName
from raysys.data.columns import cell_text
from raysys.data.delimited import DelimitedFile, Reject, open_text
from raysys.data.headers import TITLE_ROWS, EmptyFileError, IsHeader, header_row, padded
from raysys.data.sheets import Rows, read_sheet
from raysys.errors import InputError

COMPRESSED = {".gz", ".zst"}
PARQUET = {".parquet", ".pq", ".parq"}
JSON = {".jsonl", ".ndjson", ".json"}
DELIMITED = {".csv", ".tsv", ".txt", ".dat"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
KNOWN = PARQUET | JSON | DELIMITED | WORKBOOKS
UNREAD = {".orc", ".avro", ".arrow", ".feather", ".zip", ".bz2", ".xz", ".tar", ".numbers", ".db", ".sqlite", ".pkl"}
TYPED_IN = "CELL"  # the type of the columns of delimited files and workbooks
JSON_NUMBER = "NUMBER"  # read as text, so that long whole numbers stay exact


class Opened(NamedTuple):
    relations: Iterable[duckdb.DuckDBPyRelation]  # its rows, in one piece or in several
    headers: list[str]
    types: list[str]  # DuckDB's, TYPED_IN or JSON_NUMBER
    first_row: int = 1


def format_of(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def describe(relation: duckdb.DuckDBPyRelation) -> Opened:
    return Opened([relation], relation.columns, [str(kind) for kind in relation.types])


def open_frame(connection: duckdb.DuckDBPyConnection, frame: pd.DataFrame) -> Opened:
    frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns)).rename(columns=str)
    if frame.columns.empty:
        raise EmptyFileError
    for place, (_, column) in enumerate(frame.items()):
        # DuckDB would give the lists among texts as Python prints them.
        if column.dtype == object and {list, str} <= set(map(type, column)):
            frame.isetitem(place, column.map(lambda cell: cell_text(cell) if isinstance(cell, list) else cell))
    return describe(connection.from_df(frame))


@contextmanager
def open_file(
    connection: duckdb.DuckDBPyConnection,
    path: Path,
    table: TableName,
    options: ReadSettings,
    is_header: IsHeader,
    rows: int,
    reject: Reject,
) -> Iterator[Opened]:
    """`is_header` recognises the header row below any title rows. A delimited file comes in pieces of `rows`."""
    kind = format_of(path)
    if kind in UNREAD:
        raise InputError(f"{kind} files cannot be read; save the table as Parquet, CSV, JSON Lines or a workbook")
    if _is_empty(path):
        raise EmptyFileError
    if kind in PARQUET or (kind not in KNOWN and _opens_as_parquet(path)):
        yield describe(connection.read_parquet(_literal(path), hive_partitioning=False))
    elif kind in WORKBOOKS:
        yield _open_workbook(connection, path, table, options, is_header)
    elif kind in JSON:
        with _as_utf8(path, options.encoding) as readable:
            yield _open_json(connection, readable)
    else:
        with open_text(path, options.encoding) as lines:
            file = DelimitedFile(lines, options.headers.get(table), options, is_header)
            pieces = map(connection.from_arrow, file.tables(rows, reject))
            yield Opened(pieces, file.headers, [TYPED_IN] * len(file.headers))


def open_item_lists(connection: duckdb.DuckDBPyConnection, path: Path, offset: int) -> Opened:
    """A line for each user, numbered from 0: a count, and that many item numbers."""
    lines = connection.read_csv(
        _literal(path), auto_detect=False, header=False, sep="\t", columns={"line": "VARCHAR"}, hive_partitioning=False
    )
    numbers = lines.project("row_number() OVER () - 1 AS user_id, string_split(trim(line), ' ')::BIGINT[] AS numbers")
    wrong = "error('line ' || (user_id + 1) || ' does not start with its number of items')"
    items = f"CASE WHEN numbers[1] = len(numbers) - 1 THEN numbers[2:] ELSE {wrong} END"
    return describe(numbers.project(f"user_id, unnest({items}) + {offset:d} AS item_id"))


def _literal(path: Path) -> str:
    """DuckDB takes every path for a glob."""
    return glob.escape(str(path))


def _is_empty(path: Path) -> bool:
    with pa.input_stream(str(path)) as stream:
        return not stream.read(1 << 16).strip()


def _opens_as_parquet(path: Path) -> bool:
    try:
        pq.read_metadata(path)
    except pa.ArrowInvalid:
        return False
    return True


def _open_json(connection: duckdb.DuckDBPyConnection, path: Path) -> Opened:
    source = _literal(path)
    found = describe(connection.read_json(source, sample_size=-1, map_inference_threshold=-1, hive_partitioning=False))
    types = list(map(_json_type, found.types))
    columns = {
        name: "VARCHAR" if kind == JSON_NUMBER else kind for name, kind in zip(found.headers, types, strict=True)
    }
    return Opened([connection.read_json(source, columns=columns, hive_partitioning=False)], found.headers, types)


def _json_type(guessed: str) -> str:
    """The type to read a field as. Guesses such as that a text is a date are not believed."""
    if guessed in ("JSON", "DOUBLE[]", "BIGINT[]"):
        return guessed
    return "JSON" if guessed.endswith("]") else JSON_NUMBER if guessed == "DOUBLE" else "VARCHAR"


def _open_workbook(
    connection: duckdb.DuckDBPyConnection, path: Path, table: TableName, options: ReadSettings, is_header: IsHeader
) -> Opened:
    def opening(rows: Rows) -> dict[int, list[str]]:
        return {number: [cell or "" for cell in row] for number, row in enumerate(rows[:TITLE_ROWS], 1) if any(row)}

    rows = read_sheet(path, options.sheets.get(table), table, lambda rows: any(map(is_header, opening(rows).values())))
    if not (lines := opening(rows)):
        raise EmptyFileError
    if (names := options.headers.get(table)) is None:
        skip = header_row(lines, is_header)
        headers = lines[skip]
    elif len(headers := padded(names, len(rows[0]))) == len(rows[0]):
        skip = 0
    else:
        raise InputError(f"--header names {len(names)} columns, and the sheet has {len(rows[0])}")
    columns = {
        f"column{place}": pa.array([row[place] for row in rows[skip:]], pa.string()) for place in range(len(headers))
    }
    return Opened([connection.from_arrow(pa.table(columns))], headers, [TYPED_IN] * len(headers), skip + 1)


@contextmanager
def _as_utf8(path: Path, encoding: str) -> Iterator[Path]:
    if encoding in ("utf-8", "utf-8-sig"):
        yield path
        return
    with open_text(path, encoding) as source, tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as copy:
        shutil.copyfileobj(source, copy)
        copy.flush()
        yield Path(copy.name)
