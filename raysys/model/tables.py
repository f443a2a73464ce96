"""The tables that a model's verbs read, and the ranked ones that they give."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from raysys.config import ReadSettings, Settings, TableName
from raysys.config.verbs import Filters, Listed
from raysys.data.columns import ITEM, RANK, SCORE, TEXT, USER
from raysys.data.history import NOTHING, History
from raysys.data.interactions import read_history
from raysys.data.items import ItemTexts, is_export, items_table, patches_of, require_text_columns, stream_texts
from raysys.data.patch import ItemPatch
from raysys.data.profiles import distinct_profiles, users_table
from raysys.data.queries import Queries, stream_queries
from raysys.data.tables import Source, Table, bare_values
from raysys.errors import InputError
from raysys.items.filters import ItemFilter, parse_where
from raysys.items.trained import TrainedItems

ITEMS_AT_ONCE = 4096  # enough to sort into batches of similar length
USERS_AT_ONCE = 1024
ROWS_AT_ONCE = 1 << 18  # of a result
LIKE_AN_ID = re.compile(r"[!-~]*\d[!-~]*")  # one word with a digit, which would be nonsense as a text


class TableReader:
    """It reads as training did: with its columns' names and its rule for ratings, unless `read` says otherwise."""

    def __init__(self, settings: Settings, read: ReadSettings | None) -> None:
        self.read = (read or ReadSettings()).remembering(settings.read)
        self.settings = settings.model_copy(update={"read": self.read})
        self.text_columns = settings.data.text_columns or []

    def texts(self, items: Listed, size: int) -> Iterator[ItemTexts]:
        if (texts := bare_values(items)) is not None:
            items = pd.DataFrame({ITEM: range(len(texts)), TEXT: texts})
        return stream_texts(items_table(items, self.read), self.text_columns, size)

    def profiles(self, users: Listed, size: int = USERS_AT_ONCE) -> Iterator[dict[str, str]]:
        """By user id."""
        if (ids := bare_values(users)) is not None:
            users = pd.DataFrame({USER: ids}, dtype=object)
        return distinct_profiles(users_table(users, self.read), self.settings.data.profile_columns or [], size)

    def ids_or_texts(self, items: Listed, trained: TrainedItems, size: int) -> Iterator[ItemTexts]:
        """An item of the model needs no text. In a plain list, what is no such id stands for itself."""
        if (entries := bare_values(items)) is not None:
            names = list(map(str, entries))
            texts = [None if name in trained or LIKE_AN_ID.fullmatch(name) else name for name in names]
            items = pd.DataFrame({ITEM: names, TEXT: texts}, dtype=object)
        return stream_texts(items_table(items, self.read), self.text_columns, size, trained)

    def queries(self, queries: Listed, size: int) -> Iterator[Queries]:
        if (texts := bare_values(queries)) is not None:
            queries = pd.DataFrame({TEXT: texts}, dtype=object)
        return stream_queries(queries, self.read, size)

    def viewing(self, items: Listed) -> Callable[[str], list[str]]:
        """From a user's id to those of their items. Without a column of users, they are everyone's."""
        by_user = defaultdict[str, list[str]](list)
        if (ids := bare_values(items)) is not None:
            by_user[""] = list(map(str, ids))
        else:
            for batch in Table(items, "viewing", [ITEM], [USER], options=self.read).batches(may_be_empty=True):
                for row in batch.records():
                    by_user[str(row.get(USER, ""))].append(str(row[ITEM]))
        return lambda user: by_user.get(user) or by_user[""]

    def events(self, history: Source | None) -> History:
        return NOTHING if history is None else read_history(history, self.settings)

    def excluded_users(self, users: Listed) -> list[str]:
        return self._ids(users, "exclude", USER)

    def item_filter(self, filters: Filters) -> ItemFilter:
        where = parse_where(filters.where)
        among = None if filters.among is None else self._ids(filters.among, "among", ITEM)
        return ItemFilter(among, self._ids(filters.exclude, "exclude", ITEM), where)

    def patches(self, items: Source, trained: TrainedItems) -> list[ItemPatch]:
        """What the table says of each item. One that the model lacks needs text, unless it is removed or exported.

        As if it were posted, such an item is published now unless the table says when.
        """
        table, said, now = items_table(items, self.read), dict[str, ItemPatch](), time.time()
        for batch in table.batches(may_be_empty=True):
            for row, patch in zip(batch.frame.index, patches_of(batch, self.text_columns, self.read), strict=True):
                earlier = said.get(patch.id, ItemPatch(patch.id))
                item = said[patch.id] = patch.added_to(earlier, trained[patch.id], self.text_columns)
                if not (item.text or item.removed or item.id in trained or is_export(batch)):
                    require_text_columns(batch, self.text_columns)
                    raise InputError(f"{batch.origin}, row {row}: item {item.id!r} has no text")
                if item.published is None and item.id not in trained and not is_export(batch):
                    said[patch.id] = item._replace(published=now)
        return list(said.values())

    def _ids(self, listed: Listed, name: TableName, column: Any) -> list[str]:
        if (ids := bare_values(listed)) is not None:
            return list(map(str, ids))
        batches = Table(listed, name, [column], options=self.read).batches(may_be_empty=name == "exclude")
        return [it for batch in batches for it in batch.frame[column].unique()]


def owners_at_once(most: int, list_length: int) -> int:
    """How many users or items make a piece of a result."""
    return min(most, max(1, ROWS_AT_ONCE // list_length))


def ranked_table(
    key: str, owners: list[str], value: str, lists: Iterable[tuple[Any, Any]], **more: list[str]
) -> pd.DataFrame:
    """A row for each entry of each owner's list of ids and scores. `more` are columns with a text for each owner."""
    ids, scores = zip(*lists, strict=True)
    lengths = [len(row) for row in ids]

    def repeated(texts: list[str]) -> Any:
        return pd.array(np.repeat(np.array(texts, dtype=object), lengths), dtype="str")

    return pd.DataFrame(
        {
            key: repeated(owners),
            RANK: np.concatenate([np.arange(1, length + 1) for length in lengths]),
            value: pd.array([entry for row in ids for entry in row], dtype="str"),
            SCORE: np.concatenate(scores, dtype=float),
            **{name: repeated(texts) for name, texts in more.items()},
        }
    )
