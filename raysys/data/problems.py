"""Gathering all that is wrong with some tables, so that one run reports it all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from raysys.errors import InputError

SHOWN_VALUES = 6
SHOWN_PROBLEMS = 20


class TableError(InputError):
    """One or more problems, on one line."""

    def __init__(self, *messages: str) -> None:
        super().__init__(*dict.fromkeys(messages))

    def __str__(self) -> str:
        if len(self.args) == 1:
            return self.args[0]
        numbered = (f"({number}) {message}." for number, message in enumerate(self.args[:SHOWN_PROBLEMS], 1))
        return f"{len(self.args)} problems: {' '.join(numbered)}"


@dataclass
class Problem:
    """One kind of problem, and where it is first seen. A ` {}` in its cause stands for the value there."""

    cause: str
    origins: list[str]
    row: int | None = None
    rows: int = 0
    values: list[str] = field(default_factory=list)

    def message(self, counted: bool) -> str:
        place = self.origins[0] if self.row is None else f"{self.origins[0]}, row {self.row}"
        cause = self.cause.replace(" {}", f" {self.values[0]!r}", 1) if self.values else self.cause
        extent = []
        if self.rows > 1:
            extent.append(f"{self.rows:,} rows" if counted else f"at least {self.rows:,} rows")
        if len(self.origins) > 1:
            extent.append(f"in {len(self.origins):,} files")
        if len(self.values) > 1:
            extent.append(f"also {', '.join(map(repr, self.values[1:]))}")
        return f"{place}: {cause}" + (f" [{', '.join(extent)}]" if extent else "")


@dataclass
class Problems:
    """Those of one table, by cause."""

    found: dict[str, Problem] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.found)

    def note(self, origin: str, cause: str, row: int | None = None, rows: int = 0, values: Sequence[str] = ()) -> None:
        self.add(Problem(cause, [origin], row, rows, [value[:80] for value in values[:SHOWN_VALUES]]))

    def add(self, problem: Problem) -> None:
        known = self.found.setdefault(problem.cause, replace(problem, origins=[], rows=0))
        known.rows += problem.rows
        known.origins += [origin for origin in problem.origins if origin not in known.origins[-1:]]
        known.values = list(dict.fromkeys(known.values + problem.values))[:SHOWN_VALUES]

    @contextmanager
    def noting(self, origin: str) -> Iterator[None]:
        """An error that ends the block is one more problem of that file."""
        try:
            yield
        except InputError as error:
            for message in error.args:
                self.note(origin, message.removeprefix(f"{origin}: "))

    def report(self, *, counted: bool = True) -> None:
        """Raise them, if there are any. They are not `counted` if only a part of the table was read."""
        if self.found:
            raise TableError(*(problem.message(counted) for problem in self.found.values()))


class Together:
    """The errors of several independent steps."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def step(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.messages += error.args

    def report(self) -> None:
        if self.messages:
            raise TableError(*self.messages)
