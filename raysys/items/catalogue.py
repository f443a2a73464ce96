"""The one owner of items: their rows, texts, columns and attributes. Each process that ranks has all of them."""

import copy
import heapq
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from raysys.data.attributes import values_by_name
from raysys.data.columns import plain
from raysys.data.history import History
from raysys.data.keys import user_keys
from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.items.attributes import AttributeIndex
from raysys.items.columns import Column, ItemColumns
from raysys.items.expiries import Expiries
from raysys.items.filters import ItemFilter
from raysys.items.likes import KEPT, Likes
from raysys.items.numbers import ItemNumbers
from raysys.items.postings import Postings
from raysys.items.search import Indexes, ItemSearch
from raysys.items.sorted_column import SortedColumn
from raysys.items.strings import Strings
from raysys.items.trained import TrainedItems
from raysys.items.trends import Trends
from raysys.items.updates import ItemUpdate, Placed
from raysys.items.words import ItemWords

Ids = Sequence[str] | np.ndarray
Layout = Callable[["Catalogue", np.ndarray], sparse.csr_array]  # from rows to their weights [terms, rows]


class Catalogue:
    """The rows of the trained items never move, since histories refer to them. Later ones are reused."""

    def __init__(
        self, trained: TrainedItems, columns: ItemColumns[Tensor], trends: Trends, indexes: Indexes | None = None
    ) -> None:
        self.trained, self.trends, self.numbers = trained, trends, ItemNumbers(trained)
        self.popularity = SortedColumn(columns.popularity)
        self.published = SortedColumn(torch.tensor(trained.published))
        self.columns = ItemColumns(*map(Column, columns))._replace(popularity=self.popularity)
        if columns.features is columns.meaning:
            self.columns = self.columns._replace(features=self.columns.meaning)
        self.search = ItemSearch(len(trained), indexes or {})
        # The model was fitted on likes from before this time, and they have no part in its trends.
        self.trends_from = float(trends.all_likes().time[0]) if len(trends) >= KEPT else -math.inf
        self.ids, self.texts = Strings(trained.ids), Strings(trained.texts)
        self.attributes = AttributeIndex(lambda: trained.attributes, len(trained))
        self._later_rows, self._free_rows = dict[str, int](), list[int]()
        self._expiries, self._was_cold = Expiries(trained.listed_until()), columns.likes == 0
        self._trained_meaning: dict[int, np.ndarray] = {}  # of the warm items that have been given another text
        self.written: dict[int, None] = {}  # the rows whose text has changed, in that order
        self._postings: dict[Layout, Postings] = {}
        self._words: ItemWords | None = None
        self.moments: dict[tuple[Trends, float], Any] = {}  # the last that was asked for, until an item changes

    def __len__(self) -> int:
        return len(self.ids)

    def row(self, item: str) -> int | None:
        return self._later_rows[item] if item in self._later_rows else self.trained.rows.get(item)

    def rows(self, ids: Ids) -> np.ndarray:
        """The row of each id, or -1."""
        found = {item: -1 if (row := self.row(item)) is None else row for item in set(ids)}
        return np.fromiter(map(found.__getitem__, ids), np.int64, len(ids))

    def matrix(self, users: np.ndarray, items: Ids, weights: np.ndarray, count: int) -> sparse.csr_array:
        """[count, items] from distinct pairs of a user's position and an item's id. Unknown items say nothing."""
        rows = self.rows(items)
        known = rows >= 0
        return sparse.csr_array((weights[known], (users[known], rows[known])), (count, len(self)), np.float32)

    def by_row(self, events: History) -> History:
        """From events with item ids. Unknown items say nothing."""
        rows = self.rows(events.item)
        return events._replace(item=rows).where(rows >= 0)

    @property
    def cold(self) -> Tensor:
        """[items]: those that the model has no likes of."""
        return pad(self._was_cold, (0, len(self) - len(self.trained)), value=True)

    @property
    def available(self) -> Tensor:
        """[items]: those that can be scored, and have not been removed since training."""
        return self.columns.available.whole()

    def sparse_products(self, layout: Layout, queries: sparse.csr_array, squash: np.ufunc | None = None) -> Tensor:
        """[queries, items], with the sparse vectors that `layout` gives the items. They follow every update."""
        if layout not in self._postings:
            self._postings[layout] = Postings(partial(layout, self), len(self.trained))
            for row in self.written:
                self._postings[layout].note_written(row)
        return self._postings[layout].products(queries, len(self), squash)

    def admitted(self, wanted: ItemFilter) -> Tensor:
        """[items]: those that are available and unexpired, and pass the filter."""
        # The spare last place takes the -1 of unknown ids.
        named = np.full(len(self) + 1, wanted.among is None)
        named[self.rows(wanted.among or [])] = True
        named[self.rows(wanted.exclude)] = False
        admitted = named[:-1] & self.available.numpy() & self._expiries.unexpired(time.time())
        for condition in wanted.where:
            admitted &= self.attributes.passing(condition, len(self))
        return torch.from_numpy(admitted)

    def values(self, row: int, attribute: str) -> list[str]:
        fields = self.attributes.put_for(row)
        by_name = values_by_name(self.trained.fields(row) if fields is None else fields, [plain(attribute)])
        return by_name.get(plain(attribute), [])

    @property
    def words(self) -> ItemWords:
        """It follows every update, from the first search on."""
        if self._words is None or self._words.is_cluttered:
            self._words = ItemWords(self.trained, self.texts, self.written)
        return self._words

    def check(self, wanted: ItemFilter) -> None:
        """A filter that can match nothing is far likelier a slip than a wish."""
        if wanted.among and (self.rows(wanted.among) < 0).all():
            raise InputError("none of the items in --among is in the catalogue; new items need --items")
        for condition in wanted.where:
            self.attributes.check(condition)

    def is_news(self, item: str, text: str) -> bool:
        """An unknown item, or one whose text has changed."""
        row = self.row(item)
        return row is None or text != self.texts[row]

    def update(self, update: ItemUpdate) -> None:
        """No other item's score moves."""
        self.moments = {}
        item = update.said.over(self.trained[update.said.id])
        text, is_warm, is_news = item.text or "", self.trained.is_warm(item.id), self.is_news(item.id, item.text or "")
        if is_warm and (is_news or update.placed):
            self._reword(self._row_for(item.id), text, update.placed)
        elif is_news and update.placed and not item.removed:
            self._write(self._row_for(item.id), text, update.placed)
        if (row := self.row(item.id)) is None:
            return
        if update.embedding is not None and not is_warm:
            self.columns.embeddings.put(row, update.embedding)
            self.search.note_written(row)
        if item.removed:
            self._remove(row)
        else:
            self._list(row, item, can_be_scored=is_warm or bool(self.texts[row]))

    def observe(self, events: History) -> None:
        """Take in events since training, which have times, and ids for users and items."""
        self.trends = self.trends.plus(self.likes_among(events))

    def after(self, events: History) -> Catalogue:
        """A view of the same items that has also observed these events."""
        view = copy.copy(self)
        view.numbers, view.moments = self.numbers.view(), {}
        view.observe(events)
        return view

    def likes_among(self, events: History) -> Likes:
        events = events.where((events.weight > 0) & (events.time >= self.trends_from))
        (user, users), (item, items) = pd.factorize(events.user), pd.factorize(events.item)
        numbers = np.array([self.numbers.of(it) for it in items], np.int32)
        return Likes.of(user_keys(users)[user], numbers[item], events.time, is_news=True)

    def forget(self, users: Sequence[str]) -> None:
        self.trends, self.moments = self.trends.without(user_keys(users)), {}

    def _row_for(self, item: str) -> int:
        """Its own, or else the first free one."""
        if (row := self.row(item)) is None:
            row = self._later_rows[item] = heapq.heappop(self._free_rows) if self._free_rows else self._add_row()
            self.ids.put(row, item)
            self.numbers.give_row(item, row)
        return row

    def _add_row(self) -> int:
        self.ids.add_row()
        self.texts.add_row()
        for column in {*self.columns, self.numbers.by_row, self.published}:
            column.add_row()
        self._expiries.add_row()
        return len(self) - 1

    def _write(self, row: int, text: str, placed: Placed) -> None:
        self.texts.put(row, text)
        for name, value in placed.items():
            getattr(self.columns, name).put(row, value)
        self.written[row] = None
        self.search.note_written(row)
        for postings in self._postings.values():
            postings.note_written(row)
        if self._words:
            self.words.note_written(row)

    def _reword(self, row: int, text: str, placed: Placed | None) -> None:
        """Give a warm item another text, or with no placement its trained one. What its likes taught stays."""
        as_trained = self._trained_meaning.setdefault(row, self.columns.meaning.base[row].numpy().copy())
        self._write(row, text, {"meaning": placed["meaning"] if placed else as_trained})

    def _list(self, row: int, item: ItemPatch, *, can_be_scored: bool) -> None:
        self.attributes.put(row, item.fields)
        self._expiries.put(row, math.inf if item.expires is None else item.expires)
        self.published.put(row, math.nan if item.published is None else item.published)
        self.columns.available.put(row, can_be_scored)

    def _remove(self, row: int) -> None:
        self.attributes.put(row, {})
        self.columns.available.put(row, False)
        if row >= len(self.trained):
            self.numbers.take_row(self.ids[row])
            del self._later_rows[self.ids[row]]
            self.ids.put(row, "")
            self.texts.put(row, "")
            heapq.heappush(self._free_rows, row)
