"""A model's items as they were trained: ids, texts, fields, dates and removals. Reading them needs no PyTorch."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from raysys.data.attributes import values_of
from raysys.data.columns import EXPIRES, ITEM, PUBLISHED, REMOVED, TEXT, plain
from raysys.data.patch import ItemPatch
from raysys.index.bm25 import Bm25
from raysys.items.themes import Themes
from raysys.platform.ranges import slices

FIELDS = "fields"
SAMPLED = 4096
PARSED_AT_ONCE = 1 << 14


def publication_times(items: Sequence[ItemPatch]) -> np.ndarray:
    """NaN where none is given."""
    return np.array([item.published for item in items], float)


def facts_of(items: Sequence[ItemPatch], text_columns: Sequence[str]) -> pa.Table:
    """Prose is kept only where it is one of several text columns, which a later patch may have to tell apart."""
    prose = set(map(plain, text_columns)) if len(text_columns) > 1 else set()

    def kept(item: ItemPatch) -> str:
        return json.dumps({name: cell for name, cell in item.fields.items() if plain(name) in prose or values_of(cell)})

    return pa.table(
        {
            FIELDS: list(map(kept, items)),
            PUBLISHED: publication_times(items),
            EXPIRES: [math.inf if item.expires is None else item.expires for item in items],
            REMOVED: [bool(item.removed) for item in items],
        }
    )


class TrainedItems:
    """They stay in Arrow's columns, and an item is unpacked when it is asked for."""

    def __init__(self, texts: pa.Table, facts: pa.Table, likes: np.ndarray) -> None:
        """`texts` has the ids and texts, `facts` is from `facts_of`, and `likes` counts each item's fitted ones."""
        self.texts, self.facts, self.likes = texts, facts, likes

    @classmethod
    def without_facts(cls, ids: list[str], texts: list[str], likes: np.ndarray, published: np.ndarray) -> TrainedItems:
        blank = facts_of([ItemPatch("")], []).take(np.zeros(len(ids), int)).drop_columns(PUBLISHED)
        return cls(pa.table({ITEM: ids, TEXT: texts}), blank.append_column(PUBLISHED, pa.array(published)), likes)

    def __len__(self) -> int:
        return len(self.likes)

    def __contains__(self, item: str) -> bool:
        return item in self.rows

    def __getitem__(self, item: str) -> ItemPatch:
        """Of an item that the model lacks, nothing is said."""
        if (row := self.rows.get(item)) is None:
            return ItemPatch(item)
        fields, expires, removed = (self.facts[name][row].as_py() for name in (FIELDS, EXPIRES, REMOVED))
        published = None if math.isnan(self.published[row]) else float(self.published[row])
        return ItemPatch(item, self.texts[TEXT][row].as_py(), json.loads(fields), expires, removed, published)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.texts[ITEM].to_pylist())}

    @cached_property
    def published(self) -> np.ndarray:
        return self.facts[PUBLISHED].to_numpy()

    @cached_property
    def bm25(self) -> Bm25:
        return Bm25(self.texts[TEXT].to_pylist())

    @cached_property
    def words(self) -> sparse.csr_array:
        """BM25 weights [words, items]."""
        return self.bm25.index(self.texts[TEXT].to_pylist())

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn in proportion to their likes, and the log of how many items each stands for."""
        expected = SAMPLED * (self.likes + 1) / (self.likes + 1).sum()
        rows = np.unique(expected.cumsum().searchsorted(np.arange(SAMPLED) + 0.5))
        return rows, -np.log(expected[rows].clip(max=1), dtype=np.float32)

    @cached_property
    def themes(self) -> Themes:
        return Themes(self.texts[TEXT].to_pylist(), self.likes)

    def is_warm(self, item: str) -> bool:
        return item in self.rows and bool(self.likes[self.rows[item]])

    def listed_until(self) -> np.ndarray:
        """Each item's expiry, and -inf for a removed one."""
        return np.where(self.facts[REMOVED].to_numpy(), -math.inf, self.facts[EXPIRES].to_numpy())

    def fields(self) -> Iterator[tuple[int, dict[str, object]]]:
        """With its row, for each item that is not removed."""
        listed = np.flatnonzero(~self.facts[REMOVED].to_numpy())
        for rows in (listed[batch] for batch in slices(len(listed), PARSED_AT_ONCE)):
            fields = json.loads(f"[{','.join(self.facts[FIELDS].take(rows).to_pylist())}]")
            yield from zip(rows.tolist(), fields, strict=True)
