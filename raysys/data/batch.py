"""Some rows of a table, and what is known of the file that they are from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from raysys.data.columns import listed, plain
from raysys.data.problems import SHOWN_VALUES, Problems
from raysys.errors import InputError


@dataclass(frozen=True)
class Layout:
    """What the batches of one file share."""

    names: dict[str, str | None] = field(default_factory=dict)  # each header's column in the frame, if it has one
    from_folders: Sequence[str] = ()  # the columns that hold the names of the file's folders
    again: Callable[[], Iterator[pd.DataFrame]] = lambda: iter(())  # the file's rows from its start
    settled: dict[str, Any] = field(default_factory=dict)  # how its columns are written, once their values show it
    order_lines: int = 0  # how many of them the rows were made from

    def header_of(self, column: str) -> str:
        return next((header for header, name in self.names.items() if name == column), column)


@dataclass(frozen=True)
class Batch:
    """Rows of one file, as text. The frame's index counts data rows from 1; a worksheet's rows keep their numbers.

    Embeddings are arrays, and times that the file stores as such are seconds since 1970.
    """

    frame: pd.DataFrame
    origin: str
    layout: Layout = field(default_factory=Layout)
    problems: Problems | None = None  # where they are gathered; without it, the first one is raised

    def where(self, chosen: Any) -> Batch:
        return replace(self, frame=self.frame[chosen])

    def split(self, rows: int) -> Iterator[Batch]:
        return (self.where(slice(start, start + rows)) for start in range(0, len(self.frame), rows))

    def records(self) -> Iterator[dict[str, object]]:
        names = list(self.frame)
        rows = zip(*(self.frame[name].tolist() for name in names), strict=True)
        return (dict(zip(names, row, strict=True)) for row in rows)

    def require(self, columns: Sequence[str], advice: str = "") -> None:
        present = {plain(name) for name in self.frame}
        if missing := [name for name in columns if plain(name) not in present]:
            raise InputError(f"{self.origin}: no {listed(missing)} column among {listed(list(self.frame))}{advice}")

    def refuse(self, wrong: pd.Series, cause: str, values: pd.Series | None = None) -> None:
        """Note the wrong rows, if there are any. A ` {}` in the cause stands for the first one's value."""
        if wrong.any():
            rows = wrong.index[wrong.to_numpy(bool)]
            shown = [] if values is None else values.loc[rows].drop_duplicates().head(SHOWN_VALUES).map(str).tolist()
            with self.gathering() as batch:
                assert batch.problems is not None
                batch.problems.note(self.origin, cause, int(rows[0]), len(rows), shown)

    @contextmanager
    def gathering(self) -> Iterator[Batch]:
        """This batch with its problems gathered. Unless they already are, they are raised at the block's end."""
        if self.problems is not None:
            yield self
            return
        problems = Problems()
        yield replace(self, problems=problems)
        problems.report()
