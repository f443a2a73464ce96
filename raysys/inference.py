"""The verbs of a saved model, from tables to DataFrames. It answers in this process, without Ray."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from raysys.config import ReadSettings, Settings
from raysys.data.columns import EMBEDDING, ITEM, PROFILE, RANK, SCORE, TEXT, USER, profile_text
from raysys.data.history import NOTHING, History, UsersEvents
from raysys.data.interactions import read_history
from raysys.data.items import ItemTexts, is_export, items_table, patches_of, require_text_columns, stream_texts
from raysys.data.patch import ItemPatch
from raysys.data.profiles import distinct_profiles, users_table
from raysys.data.tables import Source, Table, bare_values
from raysys.errors import InputError, check_k
from raysys.parts import Parts
from raysys.ranking.filters import Condition, Where, parse_where
from raysys.ranking.listing import Change, Listing, Placed, Visitor, visitors_of
from raysys.ranking.recommender import Recommender
from raysys.search.merge import Audiences, merge
from raysys.store.folder import Saved
from raysys.store.locations import Location

T = TypeVar("T")
R = TypeVar("R")
Listed: TypeAlias = Source | Sequence[str]  # a table, or just its one column
Asked: TypeAlias = tuple[dict[str, str], History]  # profiles by user id, and those users' later events

ITEMS_AT_ONCE = 4096  # enough to sort into batches of similar length
SEARCHED_AT_ONCE = 256
USERS_AT_ONCE = 1024
ROWS_AT_ONCE = 1 << 18


class Model(Parts):
    """Each verb has a `stream_` form that yields its result in pieces."""

    def __init__(self, saved: Saved, read: ReadSettings | None = None) -> None:
        """`read` says how tables are read. Columns named in training are recognised without it."""
        super().__init__(saved)
        self.read = (read or ReadSettings()).remembering(self.settings.read)

    def audience(self, items: Listed, k: int = 20, exclude: Listed = ()) -> pd.DataFrame:
        """Each item's k likeliest users: item_id, rank, user_id and score, which is p(user | item).

        `items` is a table, or a list of texts, whose positions then serve as ids. `exclude` leaves users out.
        """
        return _joined(self.stream_audience(items, k, exclude))

    def embed(self, items: Listed) -> pd.DataFrame:
        """item_id and embedding, in the backbone's space, of items taken as new."""
        return _joined(self.stream_embed(items))

    def recommend(
        self,
        users: Listed,
        k: int = 20,
        *,
        history: Source | None = None,
        items: Source | None = None,
        among: Listed | None = None,
        where: Where | None = None,
        spread: float | None = None,
    ) -> pd.DataFrame:
        """Each user's k best items that they have not met: user_id, rank, item_id, score and the evidence used.

        `users` may have a `profile` column, or training's attribute columns. `history` adds interactions, of known or
        unknown users. `items` adds new items. `among` admits only its items, and `where` only those whose attributes
        pass it. `spread` overrides `ranking.spread`.
        """
        return _joined(
            self.stream_recommend(users, k, history=history, items=items, among=among, where=where, spread=spread)
        )

    def recommend_one(
        self,
        user_id: str | None = None,
        k: int = 20,
        *,
        profile: str = "",
        history: Sequence[str] = (),
        where: Where | None = None,
    ) -> pd.DataFrame:
        """`recommend` for one user, without the cost of reading tables. `history` is liked item ids, oldest first."""
        check_k(k)
        liked = list(map(str, history))
        news = History.named(np.zeros(len(liked), int), liked)
        lists = _recommending(self, [], None, parse_where(where), k, None)
        return lists(({"" if user_id is None else str(user_id): profile_text({PROFILE: profile}, [])}, news))

    def evaluate(
        self,
        interactions: Source | None = None,
        k: int | None = None,
        out: str | Location | None = None,
        *,
        users: Source | None = None,
        history: Source | None = None,
        truth: Source | None = None,
        items: Source | None = None,
    ) -> dict[str, Any]:
        """Score known users on the unseen likes of `interactions`, and new users on `truth`, beside baselines.

        `items` adds the items that have come since training.
        """
        from raysys.evaluation.tables import evaluate_tables

        return evaluate_tables(self, interactions, k, out, users=users, history=history, truth=truth, items=items)

    def stream_audience(self, items: Listed, k: int = 20, exclude: Listed = ()) -> Iterator[pd.DataFrame]:
        check_k(k)
        excluded = self._ids(exclude, USER)
        size = min(ITEMS_AT_ONCE, max(1, ROWS_AT_ONCE // min(k, self.manifest.users)))
        return self._map(lambda model: partial(_audiences, model, k, excluded), self._texts(items, size))

    def stream_embed(self, items: Listed) -> Iterator[pd.DataFrame]:
        return self._map(lambda model: partial(_embeddings, model), self._texts(items, ITEMS_AT_ONCE))

    def stream_recommend(
        self,
        users: Listed,
        k: int = 20,
        *,
        history: Source | None = None,
        items: Source | None = None,
        among: Listed | None = None,
        where: Where | None = None,
        spread: float | None = None,
    ) -> Iterator[pd.DataFrame]:
        check_k(k)
        if not 0 <= (spread or 0) <= 10:
            raise InputError(f"spread must be from 0 to 10, got {spread}")
        conditions, news = parse_where(where), self._news(history)
        admitted = None if among is None else self._ids(among, ITEM)
        changes = [] if items is None else self._changes(items_table(items, self.read))
        size = min(USERS_AT_ONCE, max(1, ROWS_AT_ONCE // min(k, self.manifest.items + len(changes))))
        tasks = ((profiles, news.of(list(profiles))) for profiles in self.profiles(users, size))
        return self._map(lambda model: _recommending(model, changes, admitted, conditions, k, spread), tasks)

    def _map(self, prepare: Callable[[Parts], Callable[[T], R]], tasks: Iterable[T]) -> Iterator[R]:
        """`prepare` runs once in each process that works on the tasks."""
        return map(prepare(self), tasks)

    @property
    def reading(self) -> Settings:
        """With the rating rule of training, where there was one."""
        return self.settings.model_copy(update={"read": self.read})

    def recommender_with(self, items: Source) -> Recommender:
        """Over the trained catalogue, with the table's items placed in it."""
        return _with_changes(self, self._changes(items_table(items, self.read)))

    def visitors(self, profiles: dict[str, str], history: Source | None) -> dict[str, Visitor]:
        """The users of `profiles` as strangers, with what the `history` table says of them."""
        visitors = visitors_of(list(profiles.values()), self._news(history).of(list(profiles)))
        return dict(zip(profiles, visitors, strict=True))

    def _news(self, history: Source | None) -> UsersEvents:
        return UsersEvents(NOTHING if history is None else read_history(history, self.reading))

    def _changes(self, table: Table) -> list[Change]:
        said = self._said_in(table)
        news = [it for it in said if it.text and not it.removed and self.catalogue.is_news(it.id, it.text)]
        parts = (ItemTexts.of(news[start : start + ITEMS_AT_ONCE]) for start in range(0, len(news), ITEMS_AT_ONCE))
        placed = {item: rows for part in self._map(lambda model: partial(_placed, model), parts) for item, rows in part}
        return [Change(item, placed.get(item.id)) for item in said]

    def _said_in(self, table: Table) -> list[ItemPatch]:
        """What the table says of each item. One that the model lacks needs text, unless it is removed or exported."""
        columns, trained = self.settings.data.text_columns or [], self.trained_items
        said: dict[str, ItemPatch] = {}
        for batch in table.batches(may_be_empty=True):
            for row, patch in zip(batch.frame.index, patches_of(batch, columns, table.options), strict=True):
                item = said[patch.id] = patch.added_to(
                    said.get(patch.id, ItemPatch(patch.id)), trained[patch.id], columns
                )
                if not (item.text or item.removed or item.id in trained.rows or is_export(batch)):
                    require_text_columns(batch, columns)
                    raise InputError(f"{batch.origin}, row {row}: item {item.id!r} has no text")
        return list(said.values())

    def _texts(self, items: Listed, size: int) -> Iterator[ItemTexts]:
        columns = self.settings.data.text_columns or []
        source = (
            items if (texts := bare_values(items)) is None else pd.DataFrame({ITEM: range(len(texts)), TEXT: texts})
        )
        return stream_texts(items_table(source, self.read), columns, size)

    def _ids(self, listed: Listed, column: Any) -> list[str]:
        if (ids := bare_values(listed)) is not None:
            return list(map(str, ids))
        table = Table(listed, "among" if column == ITEM else "exclude", [column], options=self.read)
        return [it for batch in table.batches(may_be_empty=column == USER) for it in batch.frame[column].unique()]

    def profiles(self, users: Listed, size: int = USERS_AT_ONCE) -> Iterator[dict[str, str]]:
        source = users if (ids := bare_values(users)) is None else pd.DataFrame({USER: ids}, dtype=object)
        table = users_table(source, self.read)
        return distinct_profiles(table, self.settings.data.profile_columns or [], size)


def _searched(
    model: Parts, texts: list[str], k: int, excluded: Sequence[str] = (), *, with_embeddings: bool = True
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, Audiences]]:
    features, vectors = model.network(texts)
    for part in (slice(start, start + SEARCHED_AT_ONCE) for start in range(0, len(texts), SEARCHED_AT_ONCE)):
        found = model.shard.search(vectors[part], k, with_embeddings, excluded)
        yield part, features[part], vectors[part], merge([found], model.manifest.users, k)


def _audiences(model: Parts, k: int, excluded: list[str], items: ItemTexts) -> pd.DataFrame:
    found = (audiences for *_, audiences in _searched(model, items.texts, k, excluded, with_embeddings=False))
    return _ranked(ITEM, items.ids, USER, (row for it in found for row in zip(it.ids, it.probabilities, strict=True)))


def _embeddings(model: Parts, items: ItemTexts) -> pd.DataFrame:
    parts = _searched(model, items.texts, model.settings.cold.pool)
    rows = [row for part, features, _, found in parts for row in model.placer.embed(items.texts[part], features, found)]
    return pd.DataFrame({ITEM: items.ids, EMBEDDING: rows})


def _placed(model: Parts, items: ItemTexts) -> list[tuple[str, Placed]]:
    parts = _searched(model, items.texts, model.settings.cold.pool)
    rows = [row for part, *found in parts for row in model.place(items.texts[part], *found)]  # type: ignore[arg-type]
    return list(zip(items.ids, rows, strict=True))


def _with_changes(model: Parts, changes: list[Change]) -> Recommender:
    recommender = model.new_recommender() if changes else model.recommender
    for change in changes:
        recommender.update(change)
    return recommender


def _recommending(
    model: Parts, changes: list[Change], among: list[str] | None, where: list[Condition], k: int, spread: float | None
) -> Callable[[Asked], pd.DataFrame]:
    recommender = _with_changes(model, changes)
    _check_filters(recommender, among, where)
    admitted = recommender.admitted(among, [], where)

    def recommend(asked: Asked) -> pd.DataFrame:
        profiles, news = asked
        ids = list(profiles)
        visitors = visitors_of(list(profiles.values()), news, model.shard.events(ids) if len(news.user) else NOTHING)
        fitted = model.shard.look_up(ids, model.manifest.items)
        lists: list[Listing] = model.shortlists(recommender, fitted, visitors, k, admitted, spread)
        lists = [model.reranker.rerank(it, k) for it in lists] if model.reranker else lists
        evidence = ["+".join(it.evidence) for it in lists]
        return _ranked(USER, ids, ITEM, ((it.ids, it.scores) for it in lists), evidence=evidence)

    return recommend


def _check_filters(recommender: Recommender, among: list[str] | None, where: list[Condition]) -> None:
    """A filter that can match nothing is far likelier a slip than a wish."""
    assert recommender.stock
    if among and (recommender.catalogue.rows(among) < 0).all():
        raise InputError("none of the items in --among is in the catalogue; new items need --items")
    recommender.stock.check(where)


def _joined(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *more = frames
    return pd.concat([first, *more], ignore_index=True) if more else first


def _ranked(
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
