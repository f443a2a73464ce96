"""A saved model that answers in this process, without Ray."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from raysys.config import ReadSettings, TableName
from raysys.data.columns import EMBEDDING, ITEM, RATING, TEXT, USER, WEIGHT
from raysys.data.interactions import (
    distinct_pairs,
    interactions_table,
    lowest_like,
    no_interactions,
    parse,
    signed_weights,
)
from raysys.data.items import ItemTexts, items_table, stream_texts
from raysys.data.pairs import damp
from raysys.data.tables import Source, Table
from raysys.errors import InputError, check_k
from raysys.evaluation.report import write_report
from raysys.evaluation.run import evaluate_model
from raysys.hardware import default_device, serving_dtype
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.placement import Placer
from raysys.ranking.ranker import Ranker, load_blend
from raysys.search.merge import Audiences, merge, without
from raysys.search.shard import UserShard
from raysys.store import folder as files

if TYPE_CHECKING:
    from raysys.model.network import Encoded, TrainedNetwork

Listed = Source | Sequence[str]  # a table, or just its one column

ITEMS_AT_ONCE = 4096  # enough to sort into batches of similar length
SEARCHED_AT_ONCE = 256
ROWS_AT_ONCE = 1 << 18


class Model:
    """Parts load when they are first needed. Each verb has a `stream_` form that yields its result in pieces."""

    def __init__(self, folder: str | Path, read: ReadSettings | None = None) -> None:
        """`read` says how tables are read. Columns named in training are recognised without it."""
        self.folder = Path(folder).expanduser().resolve()
        self.manifest = files.read_manifest(self.folder)
        self.name, self.settings = self.manifest.name, self.manifest.settings
        self.read = (read or ReadSettings()).remembering(self.settings.read)

    def _unchanged_folder(self) -> Path:
        if files.read_manifest(self.folder).name != self.name:
            raise InputError(f"{self.folder}: another model has replaced this one since it was loaded; load it again")
        return self.folder

    @cached_property
    def network(self) -> "TrainedNetwork":
        from raysys.model.network import TrainedNetwork

        device = default_device()
        return TrainedNetwork(self._unchanged_folder() / files.ENCODER, self.settings, device, serving_dtype(device))

    def load_shard(self, rows: range) -> UserShard:
        return UserShard.load(self._unchanged_folder() / files.USERS, rows, default_device())

    @cached_property
    def shard(self) -> UserShard:
        return self.load_shard(range(self.manifest.users))

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.load(self._unchanged_folder())

    @cached_property
    def placer(self) -> Placer:
        return Placer.load(self._unchanged_folder(), self.catalogue, self.settings.cold)

    @cached_property
    def ranker(self) -> Ranker:
        return Ranker(self.catalogue, load_blend(self._unchanged_folder()), self.placer.user_fold_in)

    def audience(self, items: Listed, k: int = 20, exclude: Sequence[str] = ()) -> pd.DataFrame:
        """Each item's k likeliest users: item_id, rank, user_id and score, which is p(user | item).

        `items` is a table, or a list of texts, whose positions then serve as ids.
        """
        return pd.concat(self.stream_audience(items, k, exclude), ignore_index=True)

    def embed(self, items: Listed) -> pd.DataFrame:
        """item_id and embedding, in the backbone's space, of items taken as new."""
        return pd.concat(self.stream_embed(items), ignore_index=True)

    def recommend(
        self,
        users: Listed,
        k: int = 20,
        *,
        history: Source | None = None,
        items: Source | None = None,
        among: Listed | None = None,
    ) -> pd.DataFrame:
        """Each user's k best items that they have not met: user_id, rank, item_id and score.

        `history` adds interactions, of known or unknown users. `items` adds new items. `among` admits only its items.
        """
        return pd.concat(self.stream_recommend(users, k, history=history, items=items, among=among), ignore_index=True)

    def evaluate(
        self, interactions: Source | None = None, k: int = 20, out: str | Path | None = None
    ) -> dict[str, Any]:
        """Recall and NDCG on the table's test rows, or on all its unseen likes if it has no split, beside baselines."""
        check_k(k)
        rows = None if interactions is None else self._interactions(interactions, "interactions")
        results, per_user = evaluate_model(self, rows, k)
        if out is not None:
            write_report(results, per_user, Path(out))
        return results

    def stream_audience(self, items: Listed, k: int = 20, exclude: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
        check_k(k)
        excluded = set(map(str, exclude))
        for batch, _, found in self._searched(self._texts(items), k + len(excluded), with_embeddings=False):
            lists = (without(*row, excluded, k) for row in zip(found.ids, found.probabilities, strict=True))
            yield _ranked(ITEM, batch.ids, USER, lists)

    def stream_embed(self, items: Listed) -> Iterator[pd.DataFrame]:
        for batch, encoded, found in self._simulated(self._texts(items)):
            yield pd.DataFrame(
                {ITEM: batch.ids, EMBEDDING: list(self.placer.embed(batch.texts, encoded.features, found))}
            )

    def stream_recommend(
        self,
        users: Listed,
        k: int = 20,
        *,
        history: Source | None = None,
        items: Source | None = None,
        among: Listed | None = None,
    ) -> Iterator[pd.DataFrame]:
        check_k(k)
        wanted = self._ids(users, "users")
        admitted_ids = None if among is None else self._ids(among, "among")
        rows = None if history is None else distinct_pairs(self._interactions(history, "history"))
        ranker = self.ranker if items is None else self._ranker_with(items)
        admitted = ranker.mask(admitted_ids, [])
        if admitted_ids and not admitted.any():
            raise InputError("none of the items in --among is in the catalogue; new items need --items")
        if rows is not None:
            place = pd.Index(wanted).get_indexer(rows[USER])
            rows = rows[place >= 0]
            extra = ranker.history_matrix(
                place[place >= 0], rows[ITEM].tolist(), damp(rows[WEIGHT].to_numpy()), len(wanted)
            )
        step = min(1024, max(1, ROWS_AT_ONCE // min(k, len(admitted))))
        for start in range(0, len(wanted), step):
            ids = wanted[start : start + step]
            state = self.shard.look_up(list(ids), len(ranker.catalogue))
            if rows is not None:
                state = ranker.with_history(state, extra[start : start + step])
            yield _ranked(USER, ids, ITEM, ranker.recommend(state, k, admitted))

    def _ranker_with(self, items: Source) -> Ranker:
        table = items_table(items, self.read)
        batches = stream_texts(table, self.settings.data.text_columns or [], ITEMS_AT_ONCE, self.catalogue.is_news)
        placed = [self.placer.place(*batch, *encoded, found) for batch, encoded, found in self._simulated(batches)]
        return (
            Ranker(self.catalogue.extended(placed), self.ranker.blend, self.ranker.fold_in) if placed else self.ranker
        )

    def _simulated(self, batches: Iterable[ItemTexts]) -> Iterator[tuple[ItemTexts, "Encoded", Audiences]]:
        return self._searched(batches, self.settings.cold.pool, with_embeddings=True)

    def _searched(
        self, batches: Iterable[ItemTexts], k: int, *, with_embeddings: bool
    ) -> Iterator[tuple[ItemTexts, "Encoded", Audiences]]:
        step = min(SEARCHED_AT_ONCE, max(1, ROWS_AT_ONCE // min(k, self.manifest.users)))
        for ids, texts in batches:
            features, vectors = encoded = self.network(texts)
            for part in (slice(start, start + step) for start in range(0, len(ids), step)):
                found = merge([self.shard.search(vectors[part], k, with_embeddings)], self.manifest.users, k)
                yield ItemTexts(ids[part], texts[part]), type(encoded)(features[part], vectors[part]), found

    def _texts(self, items: Listed) -> Iterator[ItemTexts]:
        source = items if isinstance(items, Source) else pd.DataFrame({ITEM: range(len(items)), TEXT: list(items)})
        return stream_texts(items_table(source, self.read), self.settings.data.text_columns or [], ITEMS_AT_ONCE)

    def _ids(self, listed: Listed, name: TableName) -> list[str]:
        """The distinct ids of a table of users or items, in its order."""
        role = USER if name == "users" else ITEM
        source = listed if isinstance(listed, Source) else pd.DataFrame({role: list(listed)}, dtype=object)
        return Table(source, name, [role], options=self.read).frame()[role].unique().tolist()

    def _interactions(self, source: Source, name: TableName) -> pd.DataFrame:
        """Parsed rows with signed weights, by the rating rule of training where there was one."""
        settings = self.settings.model_copy(update={"read": self.read})
        batches = interactions_table(source, self.read, name).batches(may_be_empty=name == "history")
        rows = pd.concat([parse(batch, settings) for batch in batches] or [no_interactions()], ignore_index=True)
        rows[WEIGHT] = signed_weights(rows, lowest_like(rows[RATING].max(), settings.data.min_rating))
        return rows[rows[WEIGHT] != 0]


def _ranked(key: str, owners: list[str], value: str, lists: Iterable[tuple[Any, Any]]) -> pd.DataFrame:
    """A row for each entry of each owner's list of ids and scores."""
    ids, scores = zip(*lists, strict=True)
    lengths = [len(row) for row in ids]
    return pd.DataFrame(
        {
            key: pd.array(np.repeat(np.array(owners, dtype=object), lengths), dtype="str"),
            "rank": np.concatenate([np.arange(1, length + 1) for length in lengths]),
            value: pd.array([entry for row in ids for entry in row], dtype="str"),
            "score": np.concatenate(scores, dtype=float),
        }
    )
