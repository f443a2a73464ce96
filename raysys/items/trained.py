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
from raysys.index.bm25 import bm25_index
from raysys.items.strings import RowsById, sorted_keys
from raysys.items.themes import Themes, theme_members
from raysys.items.trained_values import attribute_table
from raysys.platform.arrow import lists_of, matrix_of, whole
from raysys.platform.ranges import slices

FIELDS = "fields"
KEY, KEYED_ROW = "key", "keyed_row"
BM25, THEMES = "bm25", "themes"
SAMPLED = 4096
PARSED_AT_ONCE = 1 << 14


def texts_table(ids: Sequence[str], texts: Sequence[str]) -> pa.Table:
    keys, rows = sorted_keys(ids)
    strings = {ITEM: pa.array(ids, pa.large_string()), TEXT: pa.array(texts, pa.large_string())}
    return pa.table({**strings, KEY: keys, KEYED_ROW: rows})


def facts_of(items: Sequence[ItemPatch], text_columns: Sequence[str]) -> pa.Table:
    """Prose is kept only where it is one of several text columns, which a later patch may have to tell apart."""
    prose = set(map(plain, text_columns)) if len(text_columns) > 1 else set()

    def kept(item: ItemPatch) -> str:
        return json.dumps({name: cell for name, cell in item.fields.items() if plain(name) in prose or values_of(cell)})

    return pa.table(
        {
            FIELDS: pa.array(map(kept, items), pa.large_string()),
            PUBLISHED: np.array([item.published for item in items], float),  # NaN where none is given
            EXPIRES: [math.inf if item.expires is None else item.expires for item in items],
            REMOVED: [bool(item.removed) for item in items],
        }
    )


def attributes_of(facts: pa.Table) -> pa.Table:
    """The `attribute_table` of the items that are not removed."""

    def fields() -> Iterator[tuple[int, dict[str, object]]]:
        listed = np.flatnonzero(~facts[REMOVED].to_numpy())
        for rows in (listed[batch] for batch in slices(len(listed), PARSED_AT_ONCE)):
            parsed = json.loads(f"[{','.join(facts[FIELDS].take(rows).to_pylist())}]")
            yield from zip(rows.tolist(), parsed, strict=True)

    return attribute_table(fields())


class TrainedItems:
    """They stay in Arrow's columns, and an item is unpacked when it is asked for."""

    def __init__(
        self,
        texts: pa.Table,
        facts: pa.Table,
        likes: np.ndarray,
        attributes: pa.Table | None = None,
        words: pa.Table | None = None,
    ) -> None:
        """From `texts_table`, `facts_of`, each item's fitted `likes`, `attributes_of` and `word_lists`.

        Without the last two, they are worked out when first needed.
        """
        self.table, self.facts, self.likes, self._attributes, self._words = texts, facts, likes, attributes, words
        self.ids, self.texts = whole(texts[ITEM]), whole(texts[TEXT])
        self.rows = RowsById(self.ids, whole(texts[KEY]).to_numpy(), whole(texts[KEYED_ROW]).to_numpy())

    @classmethod
    def without_facts(cls, ids: list[str], texts: list[str], likes: np.ndarray, published: np.ndarray) -> TrainedItems:
        blank = facts_of([ItemPatch("")], []).take(np.zeros(len(ids), int)).drop_columns(PUBLISHED)
        return cls(texts_table(ids, texts), blank.append_column(PUBLISHED, pa.array(published)), likes)

    def __len__(self) -> int:
        return len(self.likes)

    def __contains__(self, item: object) -> bool:
        return isinstance(item, str) and self.rows.get(item) is not None

    def __getitem__(self, item: str) -> ItemPatch:
        """Of an item that the model lacks, nothing is said."""
        if (row := self.rows.get(item)) is None:
            return ItemPatch(item)
        expires, removed = (self.facts[name][row].as_py() for name in (EXPIRES, REMOVED))
        published = None if math.isnan(self.published[row]) else float(self.published[row])
        return ItemPatch(item, self.texts[row].as_py(), self.fields(row), expires, removed, published)

    def fields(self, row: int) -> dict[str, object]:
        return json.loads(self.facts[FIELDS][row].as_py())

    @cached_property
    def published(self) -> np.ndarray:
        return self.facts[PUBLISHED].to_numpy()

    @cached_property
    def attributes(self) -> pa.Table:
        return attributes_of(self.facts) if self._attributes is None else self._attributes

    @cached_property
    def words(self) -> sparse.csr_array:
        """BM25 weights [words, items]."""
        if self._words is None:
            return bm25_index(self.texts.to_pylist())
        return matrix_of(whole(self._words[BM25]), len(self))

    @cached_property
    def themes(self) -> Themes:
        if self._words is None:
            return Themes(theme_members(self.texts.to_pylist()), self.likes)
        return Themes(matrix_of(whole(self._words[THEMES]), len(self)), self.likes)

    def word_lists(self) -> pa.Table:
        """The items that have each word."""
        return pa.table({BM25: lists_of(self.words), THEMES: lists_of(self.themes.by_theme)})

    @cached_property
    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn in proportion to their likes, and the log of how many items each stands for."""
        expected = SAMPLED * (self.likes + 1) / (self.likes + 1).sum()
        rows = np.unique(expected.cumsum().searchsorted(np.arange(SAMPLED) + 0.5))
        return rows, -np.log(expected[rows].clip(max=1), dtype=np.float32)

    def is_warm(self, item: str) -> bool:
        return (row := self.rows.get(item)) is not None and bool(self.likes[row])

    def listed_until(self) -> np.ndarray:
        """Each item's expiry, and -inf for a removed one."""
        return np.where(self.facts[REMOVED].to_numpy(), -math.inf, self.facts[EXPIRES].to_numpy())
