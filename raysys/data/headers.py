"""Finding the header row of a table that a person may have put notes above."""

from collections.abc import Callable, Mapping

from raysys.errors import InputError

TITLE_ROWS = 20  # how far down a header is looked for

IsHeader = Callable[[list[str]], bool]


class EmptyFileError(InputError):
    """It has not even a header."""


def header_row(lines: Mapping[int, list[str]], is_header: IsHeader) -> int:
    """The fullest row that could be the header, since a note above it may read `User: Ann`. Failing that, the first."""
    possible = [number for number, fields in lines.items() if is_header(fields)] or list(lines)[:1]
    is_note = sum(map(bool, lines[possible[0]])) <= 2
    return max(possible, key=lambda number: sum(map(bool, lines[number]))) if is_note else possible[0]


def padded(names: list[str], width: int) -> list[str]:
    """A last name of `...` stands for the other columns."""
    return names[:-1] + [""] * (width - len(names) + 1) if names[-1] == "..." else names
