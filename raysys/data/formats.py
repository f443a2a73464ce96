"""Opening one file, of any supported format, as a DuckDB relation."""

import csv
import glob
import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from raysys.config import ReadSettings, TableName
from raysys.data.columns import cell_text
from raysys.data.sheets import Rows, read_sheet
from raysys.errors import InputError

COMPRESSED = {".gz", ".zst"}
PARQUET = {".parquet", ".pq", ".parq"}
JSON = {".jsonl", ".ndjson", ".json"}
DELIMITED = {".csv", ".tsv", ".txt", ".dat"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
KNOWN = PARQUET | JSON | DELIMITED | WORKBOOKS
UNREAD = {".orc", ".avro", ".arrow", ".feather", ".zip", ".bz2", ".xz", ".tar", ".numbers", ".db", ".sqlite", ".pkl"}
SEPARATORS = [",", "::", "\t", ";", "|"]
TITLE_ROWS = 20  # how far down a header is looked for
MAX_LINE_BYTES = 8 << 20
TYPED_IN = "CELL"  # the type of the columns of delimited files and workbooks
JSON_NUMBER = "NUMBER"  # read as text, so that long whole numbers stay exact

IsHeader = Callable[[list[str]], bool]


class EmptyFileError(InputError):
    """It has not even a header."""


class Opened(NamedTuple):
    relation: duckdb.DuckDBPyRelation
    headers: list[str]
    types: list[str]  # DuckDB's, TYPED_IN or JSON_NUMBER
    first_row: int = 1
    keeps_rejects: bool = False  # lines that do not fit are skipped, and listed by `rejects`


def format_of(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def describe(relation: duckdb.DuckDBPyRelation) -> Opened:
    return Opened(relation, relation.columns, [str(kind) for kind in relation.types])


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
    tidied: bool,
) -> Iterator[Opened]:
    """`is_header` recognises the header row below any title rows."""
    kind = format_of(path)
    if kind in UNREAD:
        raise InputError(f"{kind} files cannot be read; save the table as Parquet, CSV, JSON Lines or a workbook")
    if _is_empty(path):
        raise EmptyFileError
    if kind in PARQUET or (kind not in KNOWN and _opens_as_parquet(path)):
        yield describe(connection.read_parquet(_literal(path), hive_partitioning=False))
    elif kind in WORKBOOKS:
        yield _open_workbook(connection, path, table, options, is_header)
    else:
        with _as_utf8(path, options.encoding, tidied) as readable:
            if kind in JSON:
                yield _open_json(connection, readable)
            else:
                yield _open_delimited(connection, readable, options.headers.get(table), options, is_header, tidied)


def open_item_lists(connection: duckdb.DuckDBPyConnection, path: Path, offset: int) -> Opened:
    """A line for each user, numbered from 0: a count, and that many item numbers."""
    lines = connection.read_csv(
        _literal(path), auto_detect=False, header=False, sep="\t", columns={"line": "VARCHAR"}, hive_partitioning=False
    )
    numbers = lines.project("row_number() OVER () - 1 AS user_id, string_split(trim(line), ' ')::BIGINT[] AS numbers")
    wrong = "error('line ' || (user_id + 1) || ' does not start with its number of items')"
    items = f"CASE WHEN numbers[1] = len(numbers) - 1 THEN numbers[2:] ELSE {wrong} END"
    return describe(numbers.project(f"user_id, unnest({items}) + {offset:d} AS item_id"))


def rejects(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, int, str, int]]:
    """For each kind of line that did not fit: DuckDB's name for it, the first one's number and text, and how many."""
    first = "min(line), arg_min(trim(csv_line, E'\\n'), line), count(DISTINCT line)"
    return connection.sql(f"SELECT error_type, {first} FROM reject_errors GROUP BY ALL ORDER BY 2, 1").fetchall()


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
    return Opened(connection.read_json(source, columns=columns, hive_partitioning=False), found.headers, types)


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
        skip = _header_row(lines, is_header)
        headers = lines[skip]
    elif len(headers := _padded(names, len(rows[0]))) == len(rows[0]):
        skip = 0
    else:
        raise InputError(f"--header names {len(names)} columns, and the sheet has {len(rows[0])}")
    columns = {
        f"column{place}": pa.array([row[place] for row in rows[skip:]], pa.string()) for place in range(len(headers))
    }
    return Opened(connection.from_arrow(pa.table(columns)), headers, [TYPED_IN] * len(headers), skip + 1)


def _open_delimited(
    connection: duckdb.DuckDBPyConnection,
    path: Path,
    names: list[str] | None,
    options: ReadSettings,
    is_header: IsHeader,
    keep_rejects: bool,
) -> Opened:
    separator, skip, headers = _layout(path, options.separator, names, is_header)
    quote = "" if separator == "::" else '"'
    relation = connection.read_csv(
        _literal(path),
        auto_detect=False,
        header=False,
        skiprows=skip,
        sep=separator,
        quotechar=quote,
        escapechar=quote and options.escape,
        max_line_size=MAX_LINE_BYTES,
        hive_partitioning=False,
        columns={f"column{place}": "VARCHAR" for place in range(len(headers))},
        store_rejects=keep_rejects,
    )
    return Opened(relation, headers, [TYPED_IN] * len(headers), keeps_rejects=keep_rejects)


@contextmanager
def _as_utf8(path: Path, encoding: str, tidied: bool) -> Iterator[Path]:
    """A copy has one kind of line end, and no lines of only spaces. DuckDB reads neither."""
    if encoding in ("utf-8", "utf-8-sig") and not tidied:
        yield path
        return
    with (
        io.TextIOWrapper(pa.input_stream(str(path)), encoding=encoding, newline=None) as source,
        tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as copy,
    ):
        copy.writelines("\n" if line.isspace() else line for line in source)
        copy.flush()
        yield Path(copy.name)


def _layout(path: Path, chosen: str | None, names: list[str] | None, is_header: IsHeader) -> tuple[str, int, list[str]]:
    """The separator, the lines before the data, and the headers. `names` stands in for a header row.

    DuckDB's own sniffer is not used: one ragged row makes it read the file as a single column or skip rows.
    """
    with pa.input_stream(str(path)) as stream:
        opening = stream.read(1 << 20).splitlines()[:TITLE_ROWS]
    lines = {number: line.decode("utf-8-sig") for number, line in enumerate(opening, 1) if line.strip()}
    if not lines:
        raise EmptyFileError
    separators = [chosen] if chosen else SEPARATORS
    if names is not None:
        first = next(iter(lines.values()))
        counts = {separator: len(_fields(first, separator)) for separator in separators}
        names = _padded(names, max(counts.values()))
        for separator, count in counts.items():
            if count == len(names):
                return separator, 0, names
        raise InputError(f"--header names {len(names)} columns, which does not fit the row {first[:80]!r}")
    best = {number: max(separators, key=lambda it: len(_fields(line, it))) for number, line in lines.items()}
    fields = {number: _fields(line, best[number]) for number, line in lines.items()}
    number = _header_row(fields, is_header)
    return best[number], number, fields[number]


def _header_row(lines: Mapping[int, list[str]], is_header: IsHeader) -> int:
    """The fullest row that could be the header, since a note above it may read `User: Ann`. Failing that, the first."""
    possible = [number for number, fields in lines.items() if is_header(fields)] or list(lines)[:1]
    is_note = sum(map(bool, lines[possible[0]])) <= 2
    return max(possible, key=lambda number: sum(map(bool, lines[number]))) if is_note else possible[0]


def _padded(names: list[str], width: int) -> list[str]:
    return names[:-1] + [""] * (width - len(names) + 1) if names[-1] == "..." else names


def _fields(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
