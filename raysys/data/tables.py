"""The one reader: any table to batches of text columns, with ids exactly as given."""

import csv
import glob
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import duckdb
import pandas as pd
import pyarrow as pa

from raysys.config import ReadSettings, Role, TableName
from raysys.data import formats
from raysys.data.columns import EMBEDDING, ITEM, LIST_SEPARATOR, USER, assign_roles, candidates, listed, plain
from raysys.errors import InputError
from raysys.store.locations import Location, fetched, file_sizes, locate


class Several(tuple[str | Location, ...]):
    """Files, folders or globs that make up one table."""


Source: TypeAlias = str | Location | pd.DataFrame | Several

BATCH_ROWS = 1 << 18
# An id that a spreadsheet would run as a formula, or whose spaces would pass for padding, behind any apostrophes.
# CSV output adds one apostrophe.
ESCAPED = "'*[=+\\-@\t\r ]|(?s:.)* $"


class _UntidyError(InputError):
    """Perhaps only for its line ends or its blank lines."""


def bare_values(given: Any) -> list[Any] | None:
    """The entries of a plain sequence, or None for what names a table."""
    return None if isinstance(given, str | Location | pd.DataFrame | Several) else list(given)


@dataclass(frozen=True)
class Batch:
    """Rows of one file. The frame's index counts data rows from 1."""

    frame: pd.DataFrame
    origin: str

    def records(self) -> Iterator[dict[str, object]]:
        names = list(self.frame)
        rows = zip(*(self.frame[name].tolist() for name in names), strict=True)
        return (dict(zip(names, row, strict=True)) for row in rows)

    def require(self, columns: Sequence[str], advice: str = "") -> None:
        present = {plain(name) for name in self.frame}
        if missing := [name for name in columns if plain(name) not in present]:
            raise InputError(f"{self.origin}: no {listed(missing)} column among {listed(list(self.frame))}{advice}")

    def refuse(self, wrong: pd.Series, cause: str, values: pd.Series | None = None) -> None:
        """Raise an error that names the first wrong row, if there is one."""
        if wrong.any():
            row = wrong.idxmax()
            found = "" if values is None else f" {str(values[row])[:80]!r}"
            raise InputError(f"{self.origin}, row {row}: {cause.replace(' {}', found)}")


@dataclass(frozen=True)
class Table:
    """A file, folder, glob, several of those, or a DataFrame, with the roles that its columns must or may have.

    Columns with a role come back under the role's name. `others` keeps the rest, under their own names.
    """

    source: Source
    name: TableName
    required: Sequence[Role]
    optional: Sequence[Role] = ()
    others: bool = False
    options: ReadSettings = field(default_factory=ReadSettings)

    @property
    def origin(self) -> str:
        if isinstance(self.source, pd.DataFrame):
            return f"the {self.name} DataFrame"
        return ", ".join(map(str, self.source)) if isinstance(self.source, Several) else str(self.source)

    def parts(self) -> list["Table"]:
        """One table for each file, so that files can be read side by side."""
        if isinstance(self.source, pd.DataFrame):
            return [self]
        places = self.source if isinstance(self.source, Several) else (self.source,)
        return [replace(self, source=file) for place in places for file in _files(place)]

    def size(self) -> int:
        """Roughly how many bytes the table takes where it lies."""
        sources = [part.source for part in self.parts()]
        return sum(it.stat().st_size if isinstance(it, Location) else 16 * len(it) for it in sources)

    def batches(self, rows: int = BATCH_ROWS, *, may_be_empty: bool = False) -> Generator[Batch, None, None]:
        empty = True
        for part in self.parts():
            for batch in part._read(rows):
                empty = False
                yield batch
        if empty and not may_be_empty:
            raise InputError(f"{self.origin}: the table is empty")

    def first(self) -> Batch:
        """The opening rows. Reading them also checks the headers."""
        with closing(self.batches(4096)) as batches:
            return next(batches)

    def openings(self) -> list[Batch]:
        """The opening rows of each of several sources, some of which may be empty."""
        found: list[Batch] = []
        for source in self.source if isinstance(self.source, Several) else [self.source]:
            with closing(replace(self, source=source).batches(4096, may_be_empty=True)) as batches:
                found += islice(batches, 1)
        return found or [self.first()]

    def frame(self) -> pd.DataFrame:
        return pd.concat([batch.frame for batch in self.batches()], ignore_index=True)

    def _read(self, rows: int) -> Iterator[Batch]:
        last = 0
        try:
            for batch in self._read_after(0, rows, tidied=False):
                last = batch.frame.index[-1]
                yield batch
        except _UntidyError:
            yield from self._read_after(last, rows, tidied=True)

    def _read_after(self, last: int, rows: int, *, tidied: bool) -> Iterator[Batch]:
        with self._open(tidied) as opened:
            roles = assign_roles(opened.headers, self.required, self.optional, self.options, self.origin)
            wanted = [place for place, name in enumerate(opened.headers) if place in roles or (self.others and name)]
            names = [roles.get(place) or opened.headers[place].strip() for place in wanted]
            # A column that was passed over for a role, or repeats a name, must not shadow the other.
            names = [
                name if place in roles or names.count(name) == 1 else f"{name} ({place + 1})"
                for place, name in zip(wanted, names, strict=True)
            ]
            selection = [_as_text(place, opened.types[place], roles.get(place)) for place in wanted]
            blank = " AND ".join(f"#{place + 1} IS NULL" for place in range(len(opened.headers)))
            kinds = {role: opened.types[place] for place, role in roles.items()}
            start = 1
            for record in opened.relation.project(", ".join([*selection, blank])).to_arrow_reader(rows):
                frame = record.select(range(len(names))).rename_columns(names).to_pandas()
                frame.index += start
                start += len(frame)
                is_blank = record.column(len(names)).to_numpy(zero_copy_only=False)
                batch = Batch(frame[~is_blank & (frame.index > last)], self.origin)
                self._check_ids(batch, kinds)
                if len(batch.frame):
                    yield batch

    def _check_ids(self, batch: Batch, kinds: dict[Role, str]) -> None:
        for role in (role for role in self.required if role in (USER, ITEM)):
            ids = batch.frame[role]
            batch.refuse(ids.isna() | (ids.str.strip() == ""), f"{role} is empty")
            advice = "store ids as text or integers"
            if kinds[role] in ("FLOAT", "DOUBLE", "CSV"):
                rounded = ids.str.fullmatch(r"-?\d([.,]\d+)?[eE]\+\d+")
                batch.refuse(rounded, f"{role} {{}} is stored as a float and has lost digits; {advice}", ids)
            if kinds[role] == "CSV" and (whole := ids.str.fullmatch(r"\d+[.,]0+")).all() and ids.nunique() > 2:
                batch.refuse(whole, f"{role} {{}} and the others are whole numbers saved as floats; {advice}", ids)

    @contextmanager
    def _open(self, tidied: bool) -> Iterator[formats.Opened]:
        def is_header(fields: list[str]) -> bool:
            return all(candidates(fields, role, self.options, sole_id=True) for role in self.required)

        try:
            with ExitStack() as stack:
                connection = stack.enter_context(_database().cursor())
                if isinstance(self.source, pd.DataFrame):
                    yield formats.describe(connection.from_df(self._with_columns(self.source)))
                else:
                    assert isinstance(self.source, Location)
                    path, names = stack.enter_context(fetched(self.source)), self.options.headers.get(self.name)
                    if self.name == "interactions" and self.options.item_lists is not None:
                        yield formats.open_item_lists(connection, path, self.options.item_lists)
                    else:
                        opening = formats.open_file(connection, path, self.options, names, is_header, tidied)
                        yield stack.enter_context(opening)
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
            self._explain(error, tidied)

    def _with_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns))
        if frame.columns.empty:
            raise InputError(f"{self.origin}: the table is empty")
        return frame.rename(columns=str)

    def _explain(self, error: Exception, tidied: bool) -> NoReturn:
        if isinstance(error, UnicodeError) or re.search("invalid unicode|utf-?8", str(error), re.IGNORECASE):
            cause = f"the text is not {self.options.encoding}; name its encoding with --encoding (cp1252, utf-16...)"
        else:
            cause = " ".join(re.split("Possible (?:fix|Solution)|\n\n", str(error))[0].split())[:400]
            cause += "; if quotes are escaped by a backslash, pass --set 'read.escape=\\'" * ('\\"' in cause)
        kind = _UntidyError if not tidied and re.search("state machine|CSV Error", cause) else InputError
        raise kind(f"{self.origin}: {cause}") from None


def _files(place: str | Location) -> list[Location]:
    path = locate(place)
    files: list[Location]
    if path.is_dir():
        known = formats.PARQUET | formats.JSON | formats.DELIMITED
        names = (name for name in file_sizes(path) if not re.search("(^|/)[._]", name))
        files = [path / name for name in names if formats.format_of(Path(name)) in known]
    elif path.exists():
        files = [path]
    elif isinstance(path, Path):
        files = [Path(file) for file in sorted(glob.glob(str(path), recursive=True))]
    else:
        files = [path.with_segments(f"s3://{file}") for file in sorted(path.fs.glob(path.path))]
    if not (files := [file.absolute() for file in files if file.is_file()]):
        raise InputError(f"{place}: no such file, and no table files under that name")
    return files


def _as_text(place: int, kind: str, role: Role | None) -> str:
    """SQL that gives a column the same text whichever format held it."""
    column = f"#{place + 1}"
    if role == EMBEDDING:
        return f"CAST({column} AS FLOAT[])"
    if kind.endswith("]"):
        return f"array_to_string({column}, '{LIST_SEPARATOR}')"
    if kind.startswith(("STRUCT", "MAP")):
        return f"CAST(to_json({column}) AS VARCHAR)"
    if kind in ("FLOAT", "DOUBLE"):
        return f"regexp_replace(nullif(CAST({column} AS VARCHAR), 'nan'), '\\.0$', '')"
    if kind == "CSV" and role in (USER, ITEM):
        pattern = f"^'({ESCAPED})".replace("'", "''")
        unescaped = f"regexp_replace({column}, '{pattern}', '\\1')"
        return f"CASE WHEN starts_with({column}, '''') THEN {unescaped} ELSE trim({column}, ' ') END"
    return f"CAST({column} AS VARCHAR)"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # DuckDB would otherwise download extensions on demand.
    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
