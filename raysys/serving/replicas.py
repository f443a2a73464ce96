"""What the encoder, shard, ranker and reranker deployments run.

A replica holds its component of whichever models it is asked for, so a new model needs no new process.
"""

from __future__ import annotations  # Ray reads signatures, which name what is imported only for type checks

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import safetensors.numpy

from raysys.audience.merge import Audiences, Partial
from raysys.config.verbs import ListOptions
from raysys.data.history import NOTHING, History
from raysys.errors import InputError, RaysysError, first_line
from raysys.items.filters import ItemFilter
from raysys.items.updates import ItemUpdate
from raysys.live import events, items
from raysys.live.database import Database
from raysys.live.items import Item, Placement
from raysys.live.state import read_state
from raysys.platform.process import rare_collections
from raysys.platform.ranges import share
from raysys.recommend.focus import Focus, is_personal
from raysys.recommend.listing import Listing
from raysys.serving.copies import open_served
from raysys.serving.view import View
from raysys.users.fitted import FittedUsers, likes_of

if TYPE_CHECKING:  # the router imports this file too, and has no use for PyTorch
    from raysys.model.loaded import LoadedModel
    from raysys.recommend.context import UserContext

IDLE_SECONDS = 120.0  # after which a model that is no longer served is dropped
PAGE = 1024


@dataclass
class Held:
    model: LoadedModel
    version: int = 0  # of the changes that it has taken in
    events: int = 0  # the same, for the events in a ranker's trends
    used: float = field(default_factory=time.monotonic)


class Replica:
    """Its methods compute on the event loop, one at a time. Only loading a model happens beside them."""

    @rare_collections()
    def __init__(self, database: str, configured: str, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self.database, self.loading = Database(database), asyncio.Lock()
        state = read_state(self.database)
        first = state.incoming if state.incoming and state.incoming.name == configured else state.serving[0]
        self.held = {first.name: self._load(View(first, state))}

    def _load(self, view: View) -> Held:
        from raysys.cluster.devices import usable_device
        from raysys.model.loaded import LoadedModel

        held = Held(LoadedModel(open_served(view.model, view.state.service), usable_device()))
        try:
            self.warm_up(held.model)
        except RaysysError:
            raise
        except Exception as error:
            raise InputError(f"{view.model.source}: the model cannot be loaded: {first_line(error)}") from error
        self.catch_up(held, view)
        return held

    def warm_up(self, model: LoadedModel) -> None:
        raise NotImplementedError

    def catch_up(self, held: Held, view: View) -> None:
        """Take in the database's changes, at least up to the view's."""

    async def model(self, view: View) -> LoadedModel:
        if view.model.name not in self.held:
            async with self.loading:
                if view.model.name not in self.held:
                    self.held[view.model.name] = await asyncio.to_thread(self._load, view)
        held, wanted = self.held[view.model.name], {served.name for served in view.state.serving}
        held.used = time.monotonic()
        self.held = {name: it for name, it in self.held.items() if name in wanted or held.used - it.used < IDLE_SECONDS}
        self.catch_up(held, view)
        return held.model

    async def prepare(self, view: View) -> None:
        await self.model(view)

    async def ping(self) -> None:
        """Answers if the replica is up."""


class EncoderReplica(Replica):
    def warm_up(self, model: LoadedModel) -> None:
        model.network(["warm up"])

    async def encode(self, view: View, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        features, vectors = (await self.model(view)).network(texts)
        return features, vectors


class ShardReplica(Replica):
    def __init__(self, database: str, configured: str, threads: int, index: int, count: int) -> None:
        self.index, self.count = index, count
        super().__init__(database, configured, threads)

    def warm_up(self, model: LoadedModel) -> None:
        model.shard = model.load_shard(share(model.manifest.users, self.index, self.count))
        model.shard.search(np.ones((1, model.settings.vocabulary.width), np.float32), 1)

    def catch_up(self, held: Held, view: View) -> None:
        if held.version < view.state.removals:
            shard: Any = held.model.shard
            shard.remove(events.removed_since(self.database, held.version))
            held.version = view.state.removals

    async def search(self, view: View, vectors: np.ndarray, k: int, with_embeddings: bool) -> Partial:
        return (await self.model(view)).shard.search(vectors, k, with_embeddings)

    async def look_up(self, view: View, ids: list[str | None]) -> FittedUsers:
        return (await self.model(view)).shard.look_up(ids)

    async def owned(self, view: View, ids: list[str]) -> list[str]:
        shard: Any = (await self.model(view)).shard
        return [ids[place] for place in np.flatnonzero(shard.rows(ids) >= 0)]

    async def likers(self, view: View, ids: list[str | None], items: list[str]) -> tuple[np.ndarray, History]:
        """The users' embeddings, and their trained events with those items."""
        shard: Any = (await self.model(view)).shard
        users = shard.look_up(ids)
        trained = shard.with_item_ids(users.events)
        return users.embeddings, trained.where(pd.Index(trained.item).isin(items))


class RerankerReplica(Replica):
    def warm_up(self, model: LoadedModel) -> None:
        if model.reranker:
            model.reranker.cross_encoder.score("warm", ["up"])

    async def rerank(self, view: View, listings: list[Listing], page: slice) -> list[Listing]:
        reranker = (await self.model(view)).reranker
        assert reranker
        return [reranker.rerank(listing, page) for listing in listings]


class RankerReplica(RerankerReplica):
    """It also reranks, for a model that has a reranker in a service that began without one."""

    def warm_up(self, model: LoadedModel) -> None:
        from raysys.recommend.candidates import Candidates
        from raysys.recommend.lists import listings
        from raysys.recommend.picks import theme_fit

        model.recommender = recommender = model.new_recommender()
        stranger = _context(model, ["warm up"], NOTHING, [], None)
        listings(recommender, stranger, ListOptions(1), recommender.catalogue.admitted(ItemFilter()))
        _ = recommender.catalogue.attributes
        if recommender.learned.retrieves:
            _ = recommender.catalogue.trained.themes
        else:
            theme_fit(recommender.learned, stranger, Candidates(recommender.catalogue.available[None]))
        model.placer.warm_up()

    def catch_up(self, held: Held, view: View) -> None:
        catalogue, state = held.model.recommender.catalogue, view.state
        if held.events < state.version:
            for news in events.approvals(self.database, held.events, state.version, catalogue.trends_from):
                catalogue.observe(news)
            if held.events < state.removals:
                catalogue.forget(events.removed_since(self.database, held.events))
            held.events = state.version
        while held.version < view.state.version:
            page = items.changed_since(self.database, view.model.name, held.version, PAGE)
            for item, placement in page:
                catalogue.update(_update(item, placement, moved=not held.model.recommender.follows_likes))
            reached = page[-1][0].version if page else 0
            held.version = reached if len(page) == PAGE else max(reached, view.state.version)
        held.model.recommender.learned.index_items()
        catalogue.search.in_background = True  # the items that it started with are indexed before its first list

    async def embed(self, view: View, texts: list[str], features: np.ndarray, found: Audiences) -> list[list[float]]:
        return (await self.model(view)).embed(texts, features, found).tolist()

    async def place(
        self,
        view: View,
        found: items.Found,
        new: dict[int, str],
        searched: tuple[np.ndarray, np.ndarray, Audiences] | None,
        likers: dict[int, tuple[np.ndarray, np.ndarray]],
    ) -> list[Placement]:
        """`new` has the texts to place and `likers` the likers' embeddings and weights, by position in `found`."""
        model = await self.model(view)
        fresh = dict(zip(new, model.place(list(new.values()), *searched), strict=True)) if searched else {}
        placements = []
        for place, (item, (placed, _)) in enumerate(found):
            placed = safetensors.numpy.save(fresh[place]) if place in fresh else placed
            if placed and not model.trained_items.is_warm(item.id):
                embedding = safetensors.numpy.load(placed)["embeddings"].astype(np.float32)
            else:
                embedding = model.catalogue.columns.embeddings.gather(model.catalogue.rows([item.id]))[0].numpy()
            embedding = model.placer.moved(embedding, *likers[place]) if place in likers else embedding
            placements.append(Placement(placed, embedding.astype("<f4").tobytes()))
        return placements

    async def recommend(
        self,
        view: View,
        profiles: list[str],
        news: History,
        options: ListOptions,
        wanted: ItemFilter,
        focus: Focus | None,
        *answers: FittedUsers,
    ) -> list[Listing]:
        """`answers` are the shards' to `look_up`. There are none if no user has an id."""
        from raysys.recommend.lists import listings

        model = await self.model(view)
        users = _context(model, profiles, news, answers, options.at)  # type: ignore[arg-type]
        admitted = model.recommender.catalogue.admitted(wanted)
        return listings(model.recommender, users, options, admitted, focus, because=is_personal(focus))

    async def describe(self, view: View, ids: Sequence[str] | None, words: str, k: int) -> list[tuple[str, str]]:
        """The ids and texts of the named items, or else of recommendable ones whose text has the words."""
        catalogue, wanted = (await self.model(view)).recommender.catalogue, words.casefold().split()
        if ids is None:
            rows = np.flatnonzero(catalogue.admitted(ItemFilter()).numpy())
            rows = rows[np.argsort(-catalogue.columns.likes.gather(rows).numpy(), kind="stable")]
        else:
            rows = (named := catalogue.rows(ids))[named >= 0]
        found = ((catalogue.ids[row], catalogue.texts[row]) for row in rows.tolist())
        return list(islice((it for it in found if all(word in it[1].casefold() for word in wanted)), k))

    async def likes(
        self, view: View, news: History, count: int, k: int, *answers: FittedUsers
    ) -> list[list[tuple[str, str]]]:
        """The ids and texts of some of the likes of `count` users, those among the `news` first."""
        from raysys.recommend.context import with_news

        catalogue, fitted = (await self.model(view)).recommender.catalogue, FittedUsers.combined(answers)
        trained, news = fitted.history.copy(), catalogue.by_row(news)  # what Ray hands over is read-only
        trained.resize(count, len(catalogue))
        likes, found = likes_of(with_news(trained, fitted.events, news)[0]), []
        newest_first = news.where(news.time.argsort(kind="stable")[::-1])
        for user in range(count):
            liked = dict.fromkeys(np.sort(likes[[user]].indices).tolist())
            recent = [row for row in newest_first.item[newest_first.user == user].tolist() if row in liked]
            found.append(
                [(catalogue.ids[row], catalogue.texts[row]) for row in islice(dict.fromkeys(recent) | liked, k)]
            )
        return found


def _context(
    model: LoadedModel, profiles: list[str], news: History, answers: Sequence[FittedUsers], at: float | None
) -> UserContext:
    from raysys.recommend.context import UserContext, strangers

    learned = model.recommender.learned
    fitted = FittedUsers.combined(answers) if answers else strangers(learned, len(profiles))
    return UserContext.of(learned, fitted, profiles, news, at)


def _update(item: Item, placement: Placement, *, moved: bool) -> ItemUpdate:
    placed = safetensors.numpy.load(placement.placed) if placement.placed else None
    embedding = np.frombuffer(placement.embedding, "<f4") if moved and placement.embedding else None
    return ItemUpdate(item.said, placed, embedding)
