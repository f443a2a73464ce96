"""The one reader: any table to batches of text columns, with ids exactly as given."""

import csv
import glob
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NoReturn, TypeAlias

import duckdb
import pandas as pd
import pyarrow as pa

from raysys.config import ReadSettings, Role, TableName
from raysys.data import formats
from raysys.data.columns import EMBEDDING, ITEM, USER, assign_roles, candidates, listed, plain
from raysys.errors import InputError

Source: TypeAlias = str | Path | pd.DataFrame

BATCH_ROWS = 1 << 18
# A cell that a spreadsheet would run as a formula, behind any apostrophes. CSV output adds one apostrophe.
FORMULA = "'*[=+\\-@\t\r]"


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
    """A file, folder, glob or DataFrame, with the roles that its columns must or may have.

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
        return f"the {self.name} DataFrame" if isinstance(self.source, pd.DataFrame) else str(self.source)

    def parts(self) -> list["Table"]:
        """One table for each file, so that files can be read side by side."""
        if isinstance(self.source, pd.DataFrame):
            return [self]
        if "://" in str(self.source):
            raise InputError(f"{self.source}: tables are read from local or mounted paths, not from URLs")
        path = Path(self.source).expanduser()
        if path.is_dir():
            known = formats.PARQUET | formats.JSON | formats.DELIMITED
            files = [
                file
                for file in path.rglob("*")
                if formats.format_of(file) in known
                and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
            ]
        else:
            files = [path] if path.exists() else [Path(file) for file in glob.glob(str(path), recursive=True)]
        if not (files := sorted(file for file in files if file.is_file())):
            raise InputError(f"{self.source}: no such file, and no table files under that name")
        return [replace(self, source=file.absolute()) for file in files]

    def size(self) -> int:
        """Roughly how many bytes the table takes where it lies."""
        sources = [part.source for part in self.parts()]
        return sum(16 * len(it) if isinstance(it, pd.DataFrame) else Path(it).stat().st_size for it in sources)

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

    def frame(self) -> pd.DataFrame:
        return pd.concat([batch.frame for batch in self.batches()], ignore_index=True)

    def _read(self, rows: int) -> Iterator[Batch]:
        with self._open() as opened:
            roles = assign_roles(opened.headers, self.required, self.optional, self.options, self.origin)
            wanted = [place for place in range(len(opened.headers)) if place in roles or self.others]
            names = [roles.get(place) or opened.headers[place].strip() for place in wanted]
            # A column that was passed over for a role, or repeats a name, must not shadow the other.
            names = [
                name if place in roles or names.count(name) == 1 else f"{name} ({place + 1})"
                for place, name in zip(wanted, names, strict=True)
            ]
            selection = [_as_text(place, opened.types[place], roles.get(place)) for place in wanted]
            blank = " AND ".join(f"#{place + 1} IS NULL" for place in range(len(opened.headers)))
            floats = [roles[place] for place in roles if opened.types[place] in ("FLOAT", "DOUBLE")]
            start = 1
            for record in opened.relation.project(", ".join([*selection, blank])).to_arrow_reader(rows):
                frame = record.select(range(len(names))).rename_columns(names).to_pandas()
                frame.index += start
                start += len(frame)
                batch = Batch(frame[~record.column(len(names)).to_numpy(zero_copy_only=False)], self.origin)
                self._check_ids(batch, floats)
                if len(batch.frame):
                    yield batch

    def _check_ids(self, batch: Batch, floats: list[Role]) -> None:
        for role in (role for role in self.required if role in (USER, ITEM)):
            ids = batch.frame[role]
            batch.refuse(ids.isna() | (ids.str.strip() == ""), f"{role} is empty")
            if role in floats:
                cause = f"{role} {{}} is stored as a float and has lost digits; store ids as text or integers"
                batch.refuse(ids.str.contains("e+", regex=False), cause, ids)

    @contextmanager
    def _open(self) -> Iterator[formats.Opened]:
        def is_header(fields: list[str]) -> bool:
            return all(candidates(fields, role, self.options, sole_id=True) for role in self.required)

        try:
            with (
                _database().cursor() as connection,
                nullcontext(formats.describe(connection.from_df(self._with_columns(self.source))))
                if isinstance(self.source, pd.DataFrame)
                else formats.open_file(
                    connection, Path(self.source), self.options, self.options.headers.get(self.name), is_header
                ) as opened,
            ):
                yield opened
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
            self._explain(error)

    def _with_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.reset_index(drop=frame.index.name in (None, *frame.columns))
        if frame.columns.empty:
            raise InputError(f"{self.origin}: the table is empty")
        return frame.rename(columns=str)

    def _explain(self, error: Exception) -> NoReturn:
        if isinstance(error, UnicodeError) or re.search("invalid unicode|utf-?8", str(error), re.IGNORECASE):
            cause = f"the text is not {self.options.encoding}; name its encoding with --encoding (cp1252, utf-16...)"
        else:
            cause = " ".join(re.split("Possible (?:fix|Solution)|\n\n", str(error))[0].split())[:400]
        raise InputError(f"{self.origin}: {cause}") from None


def _as_text(place: int, kind: str, role: Role | None) -> str:
    """SQL that gives a column the same text whichever format held it."""
    column = f"#{place + 1}"
    if role == EMBEDDING:
        return f"CAST({column} AS FLOAT[])"
    if kind.endswith("]"):
        return f"array_to_string({column}, ', ')"
    if kind in ("FLOAT", "DOUBLE"):
        return f"regexp_replace(nullif(CAST({column} AS VARCHAR), 'nan'), '\\.0$', '')"
    if kind == "CSV" and role in (USER, ITEM):
        pattern = f"^'({FORMULA})".replace("'", "''")
        return (
            f"CASE WHEN starts_with({column}, '''') THEN regexp_replace({column}, '{pattern}', '\\1') ELSE {column} END"
        )
    return f"CAST({column} AS VARCHAR)"


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # DuckDB would otherwise download extensions on demand.
    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
