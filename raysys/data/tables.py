"""The one reader: any table to batches of text columns, with ids exactly as given."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import pandas as pd

from raysys.config import ReadSettings, Role, TableName
from raysys.data.batch import Batch
from raysys.data.problems import Problems
from raysys.data.reader import FileReader, Wanted
from raysys.data.sources import File, files_of
from raysys.errors import InputError
from raysys.platform.locations import Location


class Several(tuple[str | Location, ...]):
    """Files, folders or globs that make up one table."""


type Source = str | Location | pd.DataFrame | Several

BATCH_ROWS = 1 << 18
OPENING_ROWS = (
    1 << 14
)  # also the fewest that are read at once, so that what values show does not hang on a batch's size


def bare_values(given: Any) -> list[Any] | None:
    """The entries of a plain sequence, or None for what names a table."""
    return None if isinstance(given, str | Location | pd.DataFrame | Several) else list(given)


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
    guests: bool = False  # whether a row may lack its user
    files: Sequence[File] | None = None  # once they have been listed

    @property
    def origin(self) -> str:
        if isinstance(self.source, pd.DataFrame):
            return f"the {self.name} DataFrame"
        return ", ".join(map(str, self.source)) if isinstance(self.source, Several) else str(self.source)

    def listed(self) -> Self:
        """With the files that it has now and here, so that a worker in another folder reads the same ones."""
        if isinstance(self.source, pd.DataFrame) or self.files is not None:
            return self
        places = self.source if isinstance(self.source, Several) else (self.source,)
        return replace(self, files=list({file.path: file for place in places for file in files_of(place)}.values()))

    def by_file(self) -> list[Self]:
        """One table for each file, so that files can be read side by side."""
        files = self.listed().files
        return [self] if files is None else [replace(self, source=file.path, files=[file]) for file in files]

    def size(self) -> int:
        """Roughly how many bytes the table takes where it lies."""
        if isinstance(self.source, pd.DataFrame):
            return 16 * len(self.source)
        return sum(file.size() for file in self.listed().files or [])

    def scan(self, problems: Problems, rows: int = BATCH_ROWS) -> Generator[Batch]:
        """Every row that can be read. What is wrong with the table, or is refused of a batch, goes to `problems`."""
        wanted = Wanted(self.name, self.required, self.optional, self.others, self.options, self.guests)
        for part in self.by_file():
            source = part.files[0] if part.files else part.source
            assert isinstance(source, File | pd.DataFrame)
            with problems.noting(part.origin):
                for batch in FileReader(source, part.origin, wanted).batches(max(rows, OPENING_ROWS), problems):
                    yield from batch.split(rows)

    def checked[T](
        self, read: Callable[[Batch], T], rows: int = BATCH_ROWS, *, may_be_empty: bool = False
    ) -> Generator[T]:
        """What `read` makes of each batch. After a problem it only looks for the others, and then raises them all."""
        problems, empty = Problems(), True
        for batch in self.scan(problems, rows):
            empty = False
            with problems.noting(batch.origin):
                result = read(batch)
            if not problems:
                yield result
        problems.report()
        if empty and not may_be_empty:
            raise InputError(f"{self.origin}: the table is empty")

    def batches(self, rows: int = BATCH_ROWS, *, may_be_empty: bool = False) -> Generator[Batch]:
        return self.checked(lambda batch: replace(batch, problems=None), rows, may_be_empty=may_be_empty)

    def first(self) -> Batch:
        """The opening rows. Reading them also checks the headers."""
        with closing(self.batches(OPENING_ROWS)) as batches:
            return next(batches)

    def openings(self, problems: Problems) -> Iterator[Batch]:
        """The opening rows of each of several sources, some of which may be empty."""
        for source in self.source if isinstance(self.source, Several) else [self.source]:
            for part in replace(self, source=source, files=None).by_file():
                with closing(part.scan(problems, OPENING_ROWS)) as batches:
                    opening = list(islice(batches, 1))
                yield from opening
                if opening or problems:
                    break

    def frame(self) -> pd.DataFrame:
        return pd.concat([batch.frame for batch in self.batches()], ignore_index=True)
