"""What the encoder, shard, ranker and reranker deployments run.

A replica holds the part of whichever models it is asked for, so a new model needs no new process.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
import safetensors.numpy

from raysys.data.history import NOTHING, History
from raysys.errors import InputError, RaysysError, first_line
from raysys.live import events, items
from raysys.live.database import Database
from raysys.live.items import Item, Placement
from raysys.live.state import read_state
from raysys.ranking.filters import Condition
from raysys.ranking.listing import Change, Listing, Visitor, visitors_of
from raysys.runtime import importing
from raysys.search.merge import Audiences, Partial, share
from raysys.serving.copies import open_served
from raysys.serving.view import View

if TYPE_CHECKING:
    from raysys.parts import Parts
    from raysys.search.shard import Users

IDLE_SECONDS = 120.0  # after which a model that is no longer served is dropped
PAGE = 1024
Known: TypeAlias = tuple["Users", History]  # a shard's answer about some users: as fitted, and their trained events


@dataclass
class Held:
    parts: "Parts"
    version: int = 0  # of the changes that it has taken in
    used: float = field(default_factory=time.monotonic)


class Replica:
    """Its methods compute on the event loop, one at a time. Only loading a model happens beside them."""

    @importing()
    def __init__(self, database: str, configured: str, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self.database, self.loading = Database(database), asyncio.Lock()
        state = read_state(self.database)
        first = state.incoming if state.incoming and state.incoming.name == configured else state.serving[0]
        self.held = {first.name: self._load(View(first, state))}

    def _load(self, view: View) -> Held:
        from raysys.parts import Parts

        held = Held(Parts(open_served(view.model, view.state.service)))
        try:
            self.warm_up(held.parts)
        except RaysysError:
            raise
        except Exception as error:
            raise InputError(f"{view.model.source}: the model cannot be loaded: {first_line(error)}") from error
        self.catch_up(held, view)
        return held

    def warm_up(self, parts: "Parts") -> None:
        raise NotImplementedError

    def catch_up(self, held: Held, view: View) -> None:
        """Take in the database's changes, at least up to the view's."""

    async def model(self, view: View) -> "Parts":
        if view.model.name not in self.held:
            async with self.loading:
                if view.model.name not in self.held:
                    self.held[view.model.name] = await asyncio.to_thread(self._load, view)
        held, wanted = self.held[view.model.name], {model.name for model in view.state.serving}
        held.used = time.monotonic()
        self.held = {name: it for name, it in self.held.items() if name in wanted or held.used - it.used < IDLE_SECONDS}
        self.catch_up(held, view)
        return held.parts

    async def prepare(self, view: View) -> None:
        await self.model(view)

    async def ping(self) -> None:
        """Answers if the replica is up."""


class EncoderReplica(Replica):
    def warm_up(self, parts: "Parts") -> None:
        parts.network(["warm up"])

    async def encode(self, view: View, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        features, vectors = (await self.model(view)).network(texts)
        return features, vectors


class ShardReplica(Replica):
    def __init__(self, database: str, configured: str, threads: int, index: int, count: int) -> None:
        self.index, self.count = index, count
        super().__init__(database, configured, threads)

    def warm_up(self, parts: "Parts") -> None:
        parts.shard = parts.load_shard(share(parts.manifest.users, self.index, self.count))
        parts.shard.search(np.ones((1, parts.settings.vocabulary.width), np.float32), 1)

    def catch_up(self, held: Held, view: View) -> None:
        if held.version < view.state.removals:
            shard: Any = held.parts.shard
            shard.remove(events.removed_since(self.database, held.version))
            held.version = view.state.removals

    async def search(self, view: View, vectors: np.ndarray, k: int, with_embeddings: bool) -> Partial:
        return (await self.model(view)).shard.search(vectors, k, with_embeddings)

    async def look_up(self, view: View, ids: list[str | None], with_news: np.ndarray) -> Known:
        """Trained events are needed only of the users who have later ones, whose positions are `with_news`."""
        parts = await self.model(view)
        trained = parts.shard.events([ids[place] for place in with_news]) if len(with_news) else NOTHING
        return parts.shard.look_up(ids, parts.manifest.items), trained._replace(user=with_news[trained.user])

    async def owned(self, view: View, ids: list[str]) -> list[str]:
        shard: Any = (await self.model(view)).shard
        return [ids[place] for segment in shard.segments for place in np.flatnonzero(segment.find(ids) >= 0)]

    async def fans(self, view: View, ids: list[str | None], items: list[str]) -> tuple[np.ndarray, History]:
        """The users' embeddings, and their trained events with those items."""
        users, trained = await self.look_up(view, ids, np.arange(len(ids)))
        return users.embeddings, trained.where(pd.Index(trained.item).isin(items))


class RerankerReplica(Replica):
    def warm_up(self, parts: "Parts") -> None:
        if parts.reranker:
            parts.reranker.cross_encoder.score("warm", ["up"])

    async def rerank(self, view: View, listings: list[Listing], k: int) -> list[Listing]:
        reranker = (await self.model(view)).reranker
        assert reranker
        return [reranker.rerank(listing, k) for listing in listings]


class RankerReplica(RerankerReplica):
    """It also reranks, for a model that has a reranker in a service that began without one."""

    def warm_up(self, parts: "Parts") -> None:
        import torch

        admitted = parts.recommender.admitted(None, [], [])
        parts.shortlists(parts.recommender, parts.ranker.strangers(1), [Visitor("warm up")], 1, admitted, 0)
        parts.placer.lexical(["warm up"], torch.full((1,), -1))

    def catch_up(self, held: Held, view: View) -> None:
        while held.version < view.state.version:
            page = items.changed_since(self.database, view.model.name, held.version, PAGE)
            for item, placement in page:
                held.parts.recommender.update(_change(item, placement))
            reached = page[-1][0].version if page else 0
            held.version = reached if len(page) == PAGE else max(reached, view.state.version)

    async def embed(self, view: View, texts: list[str], features: np.ndarray, found: Audiences) -> list[list[float]]:
        return (await self.model(view)).placer.embed(texts, features, found).tolist()

    async def place(
        self,
        view: View,
        found: items.Found,
        new: dict[int, str],
        searched: tuple[np.ndarray, np.ndarray, Audiences] | None,
        fans: dict[int, tuple[np.ndarray, np.ndarray]],
    ) -> list[Placement]:
        """`new` has the texts to place and `fans` the likers' embeddings and weights, by position in `found`."""
        parts = await self.model(view)
        fresh = dict(zip(new, parts.place(list(new.values()), *searched), strict=True)) if searched else {}
        placements = []
        for place, (item, (placed, _)) in enumerate(found):
            placed = safetensors.numpy.save(fresh[place]) if place in fresh else placed
            if placed and not parts.catalogue.is_warm(item.id):
                embedding = safetensors.numpy.load(placed)["embeddings"]
            else:
                embedding = parts.catalogue.tensors["embeddings"][parts.catalogue.rows([item.id])[0]].numpy()
            embedding = parts.placer.moved(embedding, *fans[place]) if place in fans else embedding
            placements.append(Placement(placed, embedding.astype("<f4").tobytes()))
        return placements

    async def recommend(
        self,
        view: View,
        profiles: list[str],
        news: History,
        k: int,
        filters: tuple[list[str] | None, list[str], list[Condition]],
        spread: float | None,
        *answers: Known,
    ) -> list[Listing]:
        """`answers` are the shards' to `look_up`. There are none if no user has an id."""
        parts = await self.model(view)
        fitted, visitors = _combined(parts, profiles, news, answers)
        return parts.shortlists(parts.recommender, fitted, visitors, k, parts.recommender.admitted(*filters), spread)

    async def describe(self, view: View, ids: Sequence[str] | None, words: str, k: int) -> list[tuple[str, str]]:
        """The ids and texts of the named items, or else of recommendable ones whose text has the words."""
        recommender = (await self.model(view)).recommender
        catalogue, wanted = recommender.catalogue, words.casefold().split()
        if ids is None:
            rows = np.flatnonzero((recommender.admitted(None, [], []) & recommender.ranker.available).numpy())
            rows = rows[np.argsort(-catalogue.tensors["likes"].numpy()[rows], kind="stable")]
        else:
            rows = (named := catalogue.rows(ids))[named >= 0]
        found = ((catalogue.ids[row], catalogue.texts[row]) for row in rows.tolist())
        return list(islice((it for it in found if all(word in it[1].casefold() for word in wanted)), k))

    async def likes(
        self, view: View, news: History, count: int, k: int, *answers: Known
    ) -> list[list[tuple[str, str]]]:
        """The ids and texts of some of the likes of `count` users, those among the `news` first."""
        parts = await self.model(view)
        catalogue, (fitted, visitors) = parts.recommender.catalogue, _combined(parts, [""] * count, news, answers)
        found = []
        for user, visitor in enumerate(visitors):
            later = dict(zip(catalogue.rows(visitor.history).tolist(), visitor.weights or (), strict=True))
            own = fitted.history[[user]]
            rows = [row for row in reversed(later) if row >= 0 and later[row] > 0]
            rows += [row for row in own.indices[own.data > 0][: k + len(later)].tolist() if row not in later]
            found.append([(catalogue.ids[row], catalogue.texts[row]) for row in rows[:k]])
        return found


def _combined(
    parts: "Parts", profiles: list[str], news: History, answers: Sequence[Known]
) -> tuple["Users", list[Visitor]]:
    from raysys.search.shard import combine

    fitted = combine([users for users, _ in answers]) if answers else parts.ranker.strangers(len(profiles))
    return fitted, visitors_of(profiles, news, History.joined([trained for _, trained in answers]))


def _change(item: Item, placement: Placement) -> Change:
    placed = safetensors.numpy.load(placement.placed) if placement.placed else None
    embedding = np.frombuffer(placement.embedding, "<f4") if placement.embedding else None
    return Change(item.said, placed, embedding)
