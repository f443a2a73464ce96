"""Reading a table of what was typed into a search box, and by whom."""

from collections.abc import Iterator
from typing import NamedTuple

from raysys.config import ReadSettings
from raysys.data.batch import Batch
from raysys.data.columns import QUERY, USER
from raysys.data.tables import Source, Table

MAX_QUERY = 500  # characters


class Queries(NamedTuple):
    texts: list[str]
    users: list[str]  # empty for nobody


def stream_queries(source: Source, options: ReadSettings, rows: int) -> Iterator[Queries]:
    return Table(source, "queries", [QUERY], [USER], options=options, guests=True).checked(_queries, rows)


def _queries(batch: Batch) -> Queries:
    frame, texts = batch.frame, batch.frame[QUERY].fillna("")
    batch.refuse(texts.str.strip() == "", "the query is empty")
    batch.refuse(texts.str.len() > MAX_QUERY, f"the query has more than {MAX_QUERY} characters")
    return Queries(texts.tolist(), frame[USER].fillna("").tolist() if USER in frame else [""] * len(frame))
