"""Opening one file, of any supported format, as a DuckDB relation."""

import csv
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import fsspec
import pyarrow as pa

from raysys.config import ReadSettings
from raysys.errors import InputError

COMPRESSED = {".gz", ".zst"}
PARQUET = {".parquet", ".pq"}
JSON = {".jsonl", ".ndjson", ".json"}
DELIMITED = {".csv", ".tsv", ".txt", ".dat"}
SEPARATORS = [",", "::", "\t", ";", "|"]
TITLE_ROWS = 20  # how far down a header is looked for
MAX_LINE_BYTES = 8 << 20


class Opened(NamedTuple):
    relation: duckdb.DuckDBPyRelation
    headers: list[str]
    types: list[str]  # as the file has them; JSON scalars are read as text so that long numbers stay exact


def format_of(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def describe(relation: duckdb.DuckDBPyRelation) -> Opened:
    return Opened(relation, relation.columns, [str(kind) for kind in relation.types])


@contextmanager
def open_file(
    connection: duckdb.DuckDBPyConnection,
    path: Path,
    options: ReadSettings,
    names: list[str] | None,
    is_header: Callable[[list[str]], bool],
    tidied: bool,
) -> Iterator[Opened]:
    """`names` stands in for a header row; otherwise `is_header` recognises it below any title rows."""
    if format_of(path) in PARQUET:
        yield describe(connection.read_parquet(str(path), hive_partitioning=False))
        return
    with _as_utf8(path, options.encoding, tidied) as readable:
        if format_of(path) in JSON:
            found = describe(connection.read_json(str(readable), sample_size=-1, map_inference_threshold=-1))
            columns = {
                name: kind if kind.endswith("]") else "VARCHAR"
                for name, kind in zip(found.headers, found.types, strict=True)
            }
            yield found._replace(relation=connection.read_json(str(readable), columns=columns))
            return
        separator, skip, headers = _layout(readable, options.separator, names, is_header, str(path))
        quote = "" if separator == "::" else '"'
        relation = connection.read_csv(
            str(readable),
            auto_detect=False,
            header=False,
            skiprows=skip,
            sep=separator,
            quotechar=quote,
            escapechar=quote and options.escape,
            max_line_size=MAX_LINE_BYTES,
            hive_partitioning=False,
            columns={f"column{place}": "VARCHAR" for place in range(len(headers))},
        )
        yield Opened(relation, headers, ["CSV"] * len(headers))


def open_item_lists(connection: duckdb.DuckDBPyConnection, path: Path, offset: int) -> Opened:
    """A line for each user, numbered from 0: a count, and that many item numbers."""
    lines = connection.read_csv(str(path), auto_detect=False, header=False, sep="\t", columns={"line": "VARCHAR"})
    numbers = lines.project("row_number() OVER () - 1 AS user_id, string_split(trim(line), ' ')::BIGINT[] AS numbers")
    wrong = "error('line ' || (user_id + 1) || ' does not start with its number of items')"
    items = f"CASE WHEN numbers[1] = len(numbers) - 1 THEN numbers[2:] ELSE {wrong} END"
    return describe(numbers.project(f"user_id, unnest({items}) + {offset:d} AS item_id"))


@contextmanager
def _as_utf8(path: Path, encoding: str, tidied: bool) -> Iterator[Path]:
    """A copy has one kind of line end, and no lines of only spaces. DuckDB reads neither."""
    if encoding in ("utf-8", "utf-8-sig") and not tidied:
        yield path
        return
    with (
        fsspec.open(str(path), "rt", encoding=encoding, compression="infer", newline=None) as source,
        tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as copy,
    ):
        copy.writelines("\n" if line.isspace() else line for line in source)
        copy.flush()
        yield Path(copy.name)


def _layout(
    path: Path, chosen: str | None, names: list[str] | None, is_header: Callable[[list[str]], bool], origin: str
) -> tuple[str, int, list[str]]:
    """The separator, the lines before the data, and the headers.

    DuckDB's own sniffer is not used: one ragged row makes it read the file as a single column or skip rows.
    """
    with pa.input_stream(str(path)) as stream:
        opening = stream.read(1 << 20).splitlines()[:TITLE_ROWS]
    lines = {number: line.decode("utf-8-sig") for number, line in enumerate(opening, 1) if line.strip()}
    if not lines:
        raise InputError(f"{origin}: the table is empty")
    separators = [chosen] if chosen else SEPARATORS
    if names is not None:
        first = next(iter(lines.values()))
        counts = {separator: len(_fields(first, separator)) for separator in separators}
        if names[-1] == "...":
            names = names[:-1] + [""] * (max(counts.values()) - len(names) + 1)
        for separator, count in counts.items():
            if count == len(names):
                return separator, 0, names
        raise InputError(f"{origin}: --header names {len(names)} columns, which does not fit the row {first[:80]!r}")
    layouts = [
        max(((separator, number, _fields(line, separator)) for separator in separators), key=lambda it: len(it[2]))
        for number, line in lines.items()
    ]
    return next((layout for layout in layouts if is_header(layout[2])), layouts[0])


def _fields(line: str, separator: str) -> list[str]:
    return line.split(separator) if len(separator) > 1 else next(csv.reader([line], delimiter=separator))
