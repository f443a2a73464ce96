"""A saved model that answers in this process, without Ray."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from torch import Tensor

from raysys.config import ReadSettings, TableName
from raysys.data.columns import EMBEDDING, ITEM, PROFILE, RANK, SCORE, TEXT, TIME, USER, WEIGHT, profile_text
from raysys.data.interactions import distinct_pairs, held_out_likes, read_interactions
from raysys.data.items import ItemTexts, items_table, stream_texts
from raysys.data.pairs import damp
from raysys.data.profiles import read_profiles, users_table
from raysys.data.tables import Source, Table
from raysys.errors import InputError, check_k
from raysys.hardware import default_device, serving_dtype
from raysys.newcomers.ranker import Fitted, NewcomerRanker
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.listing import Listing, Visitor
from raysys.ranking.placement import Placer
from raysys.ranking.ranker import Ranker, load_blend
from raysys.ranking.recommender import Recommender
from raysys.search.merge import Audiences, merge, without
from raysys.search.shard import UserShard
from raysys.store import folder as files

if TYPE_CHECKING:
    from raysys.model.encoder import Encoder
    from raysys.model.network import Encoded, TrainedNetwork
    from raysys.newcomers.reranker import Reranker

Listed: TypeAlias = Source | Sequence[str]  # a table, or just its one column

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

    @cached_property
    def profile_encoder(self) -> "Encoder":
        from raysys.model.encoder import load_encoder

        return load_encoder(self.settings.profile_encoder)

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender(self.ranker, self._newcomers)

    def _newcomers(self, ranker: Ranker) -> NewcomerRanker:
        return NewcomerRanker(
            ranker, Fitted.load(self._unchanged_folder()), lambda texts: self.profile_encoder.encode(texts)
        )

    @cached_property
    def reranker(self) -> "Reranker | None":
        if not self.settings.rerank.enabled:
            return None
        from raysys.newcomers.reranker import Reranker

        return Reranker(self.settings.rerank, self._unchanged_folder() / files.RERANKER)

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
        spread: float | None = None,
    ) -> pd.DataFrame:
        """Each user's k best items that they have not met: user_id, rank, item_id, score and the evidence used.

        `users` may have a `profile` column, or training's attribute columns. `history` adds interactions, of known or
        unknown users. `items` adds new items. `among` admits only its items. `spread` overrides `ranking.spread`.
        """
        frames = list(self.stream_recommend(users, k, history=history, items=items, among=among, spread=spread))
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def recommend_one(
        self, user_id: str | None = None, k: int = 20, *, profile: str = "", history: Sequence[str] = ()
    ) -> pd.DataFrame:
        """`recommend` for one user, without the cost of reading tables. `history` is liked item ids, oldest first."""
        check_k(k)
        visitor = Visitor(profile_text({PROFILE: profile}, []), list(dict.fromkeys(map(str, history))))
        user = "" if user_id is None else str(user_id)
        (found,) = self._lists(self.recommender, [user], [visitor], k, self.ranker.available, None)
        return _ranked(USER, [user], ITEM, [(found.ids, found.scores)], evidence=["+".join(found.evidence)])

    def evaluate(
        self,
        interactions: Source | None = None,
        k: int | None = None,
        out: str | Path | None = None,
        *,
        users: Source | None = None,
        history: Source | None = None,
        truth: Source | None = None,
    ) -> dict[str, Any]:
        """Score known users on the unseen likes of `interactions`, and new users on `truth`, beside baselines."""
        from raysys.evaluation.report import write_report
        from raysys.evaluation.run import NewUsers, evaluate_model

        check_k(1 if k is None else k)
        if truth is None and (users is not None or history is not None):
            raise InputError("--users and --history need --truth, the likes that came next")
        likes = None if interactions is None else held_out_likes(self._interactions(interactions, "interactions"))
        new_users = None
        if truth is not None:
            coming = held_out_likes(self._interactions(truth, "truth"))
            profiles = dict.fromkeys(coming[USER], "") | ({} if users is None else self._profiles(users))
            new_users = NewUsers(self._visitors(profiles, history), coming)
        results, per_user = evaluate_model(self, likes, new_users, k)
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
        spread: float | None = None,
    ) -> Iterator[pd.DataFrame]:
        check_k(k)
        visitors = self._visitors(self._profiles(users), history)
        admitted_ids = None if among is None else self._among(among)
        recommender = self.recommender if items is None else self._recommender_with(items)
        admitted = recommender.ranker.mask(admitted_ids, [])
        if admitted_ids and not admitted.any():
            raise InputError("none of the items in --among is in the catalogue; new items need --items")
        wanted, step = list(visitors), min(1024, max(1, ROWS_AT_ONCE // min(k, len(admitted))))
        for ids in (wanted[start : start + step] for start in range(0, len(wanted), step)):
            lists = self._lists(recommender, list(ids), [visitors[it] for it in ids], k, admitted, spread)
            evidence = ["+".join(it.evidence) for it in lists]
            yield _ranked(USER, ids, ITEM, ((it.ids, it.scores) for it in lists), evidence=evidence)

    def _lists(
        self,
        recommender: Recommender,
        ids: list[str | None],
        visitors: list[Visitor],
        k: int,
        admitted: Tensor,
        spread: float | None,
    ) -> list[Listing]:
        spread = self.settings.ranking.spread if spread is None else spread
        if not 0 <= spread <= 10:
            raise InputError(f"spread must be from 0 to 10, got {spread}")
        fitted = self.shard.look_up(ids, len(admitted))
        lists = recommender.recommend(fitted, visitors, self.settings.rerank.depth(k), admitted, spread)
        return [self.reranker.rerank(it, k) if self.reranker else it for it in lists]

    def _recommender_with(self, items: Source) -> Recommender:
        table = items_table(items, self.read)
        batches = stream_texts(table, self.settings.data.text_columns or [], ITEMS_AT_ONCE, self.catalogue.is_news)
        placed = [self.placer.place(*batch, *encoded, found) for batch, encoded, found in self._simulated(batches)]
        if not placed:
            return self.recommender
        return Recommender(
            Ranker(self.catalogue.extended(placed), self.ranker.blend, self.ranker.fold_in), self._newcomers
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

    def _among(self, items: Listed) -> list[str]:
        return Table(_as_table(items, ITEM), "among", [ITEM], options=self.read).frame()[ITEM].unique().tolist()

    def _profiles(self, users: Listed) -> dict[str, str]:
        return read_profiles(users_table(_as_table(users, USER), self.read), self.settings.data.profile_columns or [])

    def _visitors(self, profiles: dict[str, str], history: Source | None) -> dict[str, Visitor]:
        """Each user's history is in order of time, or else of the table's rows."""
        met: dict[str, dict[str, float]] = {}
        if history is not None:
            rows = distinct_pairs(self._interactions(history, "history").reset_index(names="row"))
            order = np.lexsort((rows["row"], rows[TIME]))
            columns = rows[USER].to_numpy(), rows[ITEM].to_numpy(), damp(rows[WEIGHT].to_numpy())
            for user, item, weight in zip(*(column[order].tolist() for column in columns), strict=True):
                met.setdefault(user, {})[item] = weight
        histories = ((user, profile, met.get(user, {})) for user, profile in profiles.items())
        return {user: Visitor(profile, list(items), list(items.values())) for user, profile, items in histories}

    def _interactions(self, source: Source, name: TableName) -> pd.DataFrame:
        """By the rating rule of training, where there was one."""
        return read_interactions(source, name, self.settings.model_copy(update={"read": self.read}))


def _as_table(listed: Listed, column: str) -> Source:
    return listed if isinstance(listed, Source) else pd.DataFrame({column: list(listed)}, dtype=object)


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
