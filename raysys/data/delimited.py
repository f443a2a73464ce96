"""Reading a delimited text file in one pass, as people save them: with any line ends, blank lines and padding.

The parser is Python's. DuckDB's and Arrow's are faster, but the first refuses mixed line ends, and both would let a
quote that is not closed swallow the next rows in silence if they are made to accept untidy files.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysys.config import ReadSettings
from raysys.data.headers import TITLE_ROWS, EmptyFileError, IsHeader, header_row, padded
from raysys.errors import InputError

SEPARATORS = [",", "::", "\t", ";", "|"]
STAND_IN = "\uffff"  # Unicode keeps it from ever being a character
MAX_FIELD_CHARACTERS = 8 << 20
CELLS_AT_ONCE = 1 << 13  # Python's strings become Arrow's while they are still in the cache
TOO_FEW = "has fewer fields than the header"
TOO_MANY = "has more fields than the header; a field that holds the separator needs quotes"
BAD_QUOTE = "has a quote that is not closed or not doubled"
TOO_LONG = f"has a field of over {MAX_FIELD_CHARACTERS:,} characters, or a quote that is not closed"
ESCAPE_ADVICE = "; if quotes are escaped by a backslash, pass --set 'read.escape=\\'"

Reject = Callable[[int, str, str], None]  # is told a line's number, its text and what is wrong with it

csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """It may be compressed. Line ends stay as they are, since a quoted field may hold them."""
    return io.TextIOWrapper(pa.input_stream(str(path)), "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


class DelimitedFile:
    def __init__(
        self, lines: Iterator[str], names: list[str] | None, options: ReadSettings, is_header: IsHeader
    ) -> None:
        """`names` stand in for a header row."""
        opening = list(islice(lines, TITLE_ROWS))
        self.separator, self._skipped, self.headers = _layout(opening, options.separator, names, is_header)
        self._lines, self._escape = chain(opening[self._skipped :], lines), options.escape
        self._last_line = ""

    def tables(self, rows: int, reject: Reject) -> Iterator[pa.Table]:
        """Columns of text, in which an empty cell is null. Rows that do not fit the header are left out."""
        width = len(self.headers)
        cells = chain.from_iterable(self._records(reject))
        while chunks := list(_as_arrays(islice(cells, rows * width))):
            yield _as_columns(pa.concat_arrays(chunks), width, self.separator)

    def _records(self, reject: Reject) -> Iterator[list[str]]:
        width, reader, lines_read = len(self.headers), _reader(self._plain_lines(), self.separator), 0
        while True:
            try:
                for fields in reader:
                    if len(fields) == width:
                        yield fields
                    elif len(fields) > width and not any(fields[width:]):
                        yield fields[:width]
                    elif len(fields) > 1 or "".join(fields).strip():
                        self._reject(reject, lines_read, TOO_FEW if len(fields) < width else TOO_MANY)
                    lines_read = reader.line_num
                return
            except csv.Error as error:
                self._reject(reject, lines_read, TOO_LONG if "field limit" in str(error) else BAD_QUOTE)
                lines_read = reader.line_num

    def _reject(self, reject: Reject, lines_before: int, cause: str) -> None:
        advice = ESCAPE_ADVICE if '\\"' in self._last_line and self._escape == '"' else ""
        reject(self._skipped + lines_before + 1, self._last_line.rstrip("\r\n"), cause + advice)

    def _plain_lines(self) -> Iterator[str]:
        """With quotes as the parser expects them: doubled within a field, and not followed by spaces at its end."""
        ends = rf"{re.escape(self.separator)}|[\r\n]|$"
        quoted_field = re.compile(rf'((?:^|{re.escape(self.separator)}) *"(?:[^"]|"")*+") *(?={ends})')
        has_backslashes = self._escape == "\\"
        for line in self._lines:
            self._last_line = line
            if has_backslashes:
                line = re.sub(r'\\(["\\])', lambda escaped: escaped[1].replace('"', '""'), line)
            yield quoted_field.sub(r"\1", line) if '" ' in line and self.separator != "::" else line


def _reader(lines: Iterable[str], separator: str, strict: bool = True) -> Any:
    """The parser takes separators of one character, so a longer one is replaced. Files with `::` quote nothing."""
    quoting: Any = csv.QUOTE_NONE if separator == "::" else csv.QUOTE_MINIMAL
    if len(separator) > 1:
        lines = (line.replace(separator, STAND_IN) for line in lines)
    delimiter = STAND_IN if len(separator) > 1 else separator
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=delimiter != " ", strict=strict)


def _as_arrays(cells: Iterator[str]) -> Iterator[pa.Array]:
    while some := list(islice(cells, CELLS_AT_ONCE)):
        yield pa.array(some, pa.large_string())


def _as_columns(cells: pa.Array, width: int, separator: str) -> pa.Table:
    """From the cells of one row after another."""
    if len(separator) > 1:
        cells = pc.replace_substring(cells, STAND_IN, separator)
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    return pa.table({f"column{place}": cells.take(np.arange(place, len(cells), width)) for place in range(width)})


def _layout(
    opening: list[str], chosen: str | None, names: list[str] | None, is_header: IsHeader
) -> tuple[str, int, list[str]]:
    """The separator, the number of lines before the data, and the headers."""
    lines = {number: line.rstrip("\r\n") for number, line in enumerate(opening, 1) if line.strip()}
    if not lines:
        raise EmptyFileError
    separators = [chosen] if chosen else SEPARATORS
    if names is not None:
        first = next(iter(lines.values()))
        counts = {separator: len(_fields(first, separator)) for separator in separators}
        names = padded(names, max(counts.values()))
        for separator, count in counts.items():
            if count == len(names):
                return separator, 0, names
        raise InputError(f"--header names {len(names)} columns, which does not fit the row {first[:80]!r}")
    best = {number: max(separators, key=lambda it: len(_fields(line, it))) for number, line in lines.items()}
    fields = {number: _fields(line, best[number]) for number, line in lines.items()}
    number = header_row(fields, is_header)
    return best[number], number, fields[number]


def _fields(line: str, separator: str) -> list[str]:
    return next(_reader([line], separator, strict=False))
