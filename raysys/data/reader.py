"""Reading one file or DataFrame into checked batches."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import duckdb
import pandas as pd
import pyarrow as pa

from raysys.config import ReadSettings, Role, TableName
from raysys.data import delta, formats
from raysys.data.batch import Batch, Layout
from raysys.data.casts import decoded, selection
from raysys.data.columns import ITEM, USER, plain
from raysys.data.headers import EmptyFileError
from raysys.data.ids import checked_ids
from raysys.data.problems import Problems
from raysys.data.roles import assign_roles, candidates
from raysys.data.sources import File
from raysys.data.totals import without_totals
from raysys.errors import InputError
from raysys.platform.locations import fetched


class Wanted(NamedTuple):
    table: TableName
    required: Sequence[Role]
    optional: Sequence[Role]
    others: bool
    options: ReadSettings
    guests: bool


class _Column(NamedTuple):
    header: str
    name: str | None  # in a batch's frame, if it is read
    role: Role | None
    kind: str
    sql: str


class _Raw(NamedTuple):
    """Rows as they are stored, but for the blank ones."""

    batch: Batch
    columns: list[_Column]
    labels: pd.Series | None  # each row's first filled cell, in a table that a person may have added to


@dataclass(frozen=True)
class FileReader:
    source: File | pd.DataFrame
    origin: str
    wanted: Wanted

    def batches(self, rows: int, problems: Problems) -> Iterator[Batch]:
        """One batch is held back, since the last may end with totals."""
        held = None
        try:
            for raw in self._raw(rows, problems):
                if held:
                    yield self._checked(held.batch, held.columns)
                held = raw
        except EmptyFileError:
            if not (isinstance(self.source, File) and self.source.is_part):
                raise InputError(f"{self.origin}: the table is empty") from None
        if held:
            last = held.batch if held.labels is None else without_totals(held.batch, held.labels, self.wanted.options)
            yield self._checked(last, held.columns)

    def _checked(self, batch: Batch, columns: list[_Column]) -> Batch:
        cells = {}
        for _, name, role, kind, _ in columns:
            if name and role in (USER, ITEM):
                cells[name] = checked_ids(batch, name, kind, may_be_empty=self.wanted.guests and role == USER)
            elif name and kind == "BLOB":
                cells[name] = decoded(batch, name, self.wanted.options.encoding)
        return replace(batch, frame=batch.frame.assign(**cells))

    def _raw(self, rows: int, problems: Problems) -> Iterator[_Raw]:
        with self._open(rows, problems) as opened:
            columns = self._columns(opened, problems)
            if not {column.role for column in columns}.issuperset(self.wanted.required):
                return
            layout = Layout(
                names={column.header: column.name for column in columns},
                from_folders=[column.name for column in columns[len(opened.headers) :] if column.name],
                again=lambda: (raw.batch.frame for raw in self._raw(rows, Problems())),
            )
            for frame, labels in _frames(opened, [column for column in columns if column.name], rows):
                yield _Raw(Batch(frame, self.origin, layout, problems), columns, labels)

    def _columns(self, opened: formats.Opened, problems: Problems) -> list[_Column]:
        """The file's columns, and then those of its folders that it lacks."""
        _, required, optional, others, options, _ = self.wanted
        folders, above = (self.source.folders, self.source.above) if isinstance(self.source, File) else ({}, ())
        own = [header.strip() for header in opened.headers]
        added = [key for key in folders if plain(key) not in map(plain, own)]
        roles, causes = assign_roles(own, added, required, optional, options)
        for cause in causes:
            problems.note(self.origin, cause)
        values = [f"#{place + 1}" for place in range(len(own))] + [_constant(folders[key]) for key in added]
        kinds = opened.types + ["VARCHAR"] * len(added)
        columns: list[_Column] = []
        taken = set(map(plain, roles.values()))
        for place, (header, value, kind) in enumerate(zip(own + added, values, kinds, strict=True)):
            role, is_above = roles.get(place), place >= len(own) and header in above
            if is_above and not role:
                continue
            # A column that was passed over for a role, or repeats a name, must not shadow the other.
            if not role and header and plain(header) in taken:
                header = f"{header} ({place + 1})"
            taken.add(plain(header))
            name = role or (header if others and header else None)
            columns.append(_Column(header or f"column {place + 1}", name, role, kind, selection(value, kind, role)))
        return columns

    def _is_header(self, fields: list[str]) -> bool:
        names = fields + (list(self.source.folders) if isinstance(self.source, File) else [])
        return all(candidates(names, role, self.wanted.options, sole_id=True) for role in self.wanted.required)

    @contextmanager
    def _open(self, rows: int, problems: Problems) -> Iterator[formats.Opened]:
        table, options = self.wanted.table, self.wanted.options
        first_lines: dict[str, tuple[int, str]] = {}  # by cause

        def reject(line: int, text: str, cause: str) -> None:
            line, text = first_lines.setdefault(cause, (line, text))
            problems.note(self.origin, f"line {line} {{}} {cause}", None, 1, [text])

        try:
            with ExitStack() as stack:
                connection = stack.enter_context(_database().cursor())
                if isinstance(self.source, pd.DataFrame):
                    opened = formats.open_frame(connection, self.source)
                elif not self.source.is_part and self.source.path.is_dir():
                    scanned = stack.enter_context(delta.scanned(self.source.path))
                    opened = formats.describe(connection.from_arrow(scanned))
                elif table == "interactions" and options.item_lists is not None:
                    path = stack.enter_context(fetched(self.source.path))
                    opened = formats.open_item_lists(connection, path, options.item_lists)
                else:
                    path = stack.enter_context(fetched(self.source.path))
                    opening = formats.open_file(connection, path, table, options, self._is_header, rows, reject)
                    opened = stack.enter_context(opening)
                yield opened
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError, csv.Error) as error:
            raise InputError(f"{self.origin}: {self._cause(error)}") from None

    def _cause(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or re.search("invalid unicode|utf-?8", str(error), re.IGNORECASE):
            encoding = self.wanted.options.encoding
            return f"the text is not {encoding}; name its encoding with --encoding (cp1252, utf-16...)"
        return " ".join(re.split("Possible (?:fix|Solution)|\n\n", str(error))[0].split())[:400]


def _frames(opened: formats.Opened, read: list[_Column], rows: int) -> Iterator[tuple[pd.DataFrame, pd.Series | None]]:
    """The rows that are not blank, by their numbers, each with its first filled cell if the table was typed in."""
    own = [f"#{place + 1}" for place in range(len(opened.headers))]
    if typed_in := formats.TYPED_IN in opened.types:
        label = f"coalesce({', '.join(own)})"
    else:
        label = f"nullif({' IS NULL AND '.join(own)} IS NULL, true)"
    selected, start = ", ".join([*(column.sql for column in read), label]), opened.first_row
    for relation in opened.relations:
        for record in relation.project(selected).to_arrow_reader(rows):
            frame = record.select(range(len(read))).rename_columns([column.name for column in read]).to_pandas()
            frame.index += start
            start += len(frame)
            labels = record.column(len(read))
            if (is_filled := labels.is_valid().to_numpy(zero_copy_only=False)).any():
                chosen = slice(None) if is_filled.all() else is_filled
                yield frame[chosen], labels.to_pandas().set_axis(frame.index)[chosen] if typed_in else None


def _constant(text: str | None) -> str:
    return str(duckdb.ConstantExpression(text))


@cache
def _database() -> duckdb.DuckDBPyConnection:
    # DuckDB would otherwise download extensions on demand.
    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
