"""The router's reads: it batches requests, calls the encoder and every shard, and merges their answers."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from ray import serve
from ray.serve.handle import DeploymentHandle

from raysys.audience.merge import Audiences, merge
from raysys.config.verbs import ListOptions
from raysys.data.history import NOTHING, History
from raysys.errors import UnavailableError
from raysys.items.filters import ItemFilter
from raysys.items.trained import TrainedItems
from raysys.live import events
from raysys.live.state import ModelRef, State, read_state
from raysys.model.folder import Manifest
from raysys.model.items import load_trained_items
from raysys.recommend.focus import Focus, is_personal
from raysys.recommend.listing import Listing
from raysys.serving.calls import DATABASE_SECONDS, QUERY_SECONDS, DeploymentClient, Store
from raysys.serving.copies import open_served
from raysys.serving.metrics import Metrics
from raysys.serving.pacing import Pacer, text_cost
from raysys.serving.schemas import MAX_BATCH, User
from raysys.serving.view import View

STATE_SECONDS = 2.0  # after which a read goes on with the last state that the database gave


class ServedModel(NamedTuple):
    """What the router knows of a model."""

    manifest: Manifest
    items: TrainedItems

    @classmethod
    def load(cls, model: ModelRef, service: str) -> ServedModel:
        saved = open_served(model, service)
        return cls(saved.manifest, load_trained_items(saved))

    @property
    def text_columns(self) -> list[str]:
        return self.manifest.settings.data.text_columns or []

    def cost_of(self, text: str) -> float:
        return text_cost(text, self.manifest.settings.encoder.max_tokens)


class Query(NamedTuple):
    view: View
    texts: list[str]
    k: int


class Pipeline:
    def __init__(
        self, database: str, others: dict[str, DeploymentHandle], shards: Sequence[DeploymentHandle], batches: int
    ) -> None:
        """`others` has the encoder, the ranker and any reranker. `batches` may be on their way at once."""
        self.id = uuid.uuid4().hex[:8]
        self.metrics = Metrics(self.id)
        self.store, self.pacer = Store(database, self.metrics), Pacer(batches)
        named = {name: DeploymentClient(name, handle, self.metrics) for name, handle in others.items()}
        self.shards = [DeploymentClient(f"shard {index}", handle, self.metrics) for index, handle in enumerate(shards)]
        self.encoder, self.ranker = named["encoder"], named["ranker"]
        self.deployments = [*named.values(), *self.shards]
        self.reranker = named.get("reranker", self.ranker)
        self._served: dict[str, ServedModel] = {}
        self.state = State("", -1, 0, None, None, None)  # the latest that this router has read
        self._refreshing, self._refreshes, self._finished = asyncio.Lock(), 0, 0

        # No request waits for company: those that arrive while a batch runs make up the next one.
        @serve.batch(
            max_batch_size=MAX_BATCH,
            batch_wait_timeout_s=0,
            max_concurrent_batches=batches,
            batch_size_fn=lambda queries: sum(len(query.texts) for query in queries),
        )
        async def audiences(queries: list[Query]) -> list[Audiences]:
            return await self._audiences(queries)

        self.audiences: Any = audiences  # called with one query; its audiences may be longer than it asked for

    async def read_state(self, patience: float = DATABASE_SECONDS) -> State:
        state = await self.store.read(
            read_state, patience=patience, seconds=QUERY_SECONDS if patience else STATE_SECONDS
        )
        self.state = max(self.state, state, key=lambda it: it.version)
        return self.state

    async def refresh(self) -> State:
        """Callers share a read that began after they came.

        While the database is away nothing can change, and every acknowledged write has reached the replicas.
        """
        came = self._refreshes
        async with self._refreshing:
            if self._finished <= came:  # a cancelled read does not count
                self._refreshes += 1
                with suppress(UnavailableError):
                    await self.read_state(patience=0)
                self._finished = self._refreshes
        return self.state

    async def view(self) -> View:
        state = await self.refresh()
        assert state.active
        return View(state.active, state)

    async def served(self, view: View) -> ServedModel:
        if not (found := self._served.get(view.model.name)):
            found = await asyncio.to_thread(ServedModel.load, view.model, view.state.service)
            self._served = dict([*list(self._served.items())[-2:], (view.model.name, found)])
        return found

    async def check_ready(self, routers: DeploymentClient) -> dict[str, int]:
        """How many replicas of each deployment answer."""
        await self.read_state(patience=0)
        self.store.check_writable()
        probed = [*self.deployments, routers]
        counts = await asyncio.gather(*(asyncio.shield(deployment.alive()) for deployment in probed))
        alive = {deployment.name: count for deployment, count in zip(probed, counts, strict=True)}
        if missing := [deployment.name for deployment in self.deployments if not alive[deployment.name]]:
            raise UnavailableError(f"{', '.join(missing)} has no replica that answers")
        return alive

    async def _audiences(self, queries: list[Query]) -> list[Audiences]:
        answers: dict[int, Audiences] = {}
        for model in {query.view.model for query in queries}:
            own = {place: query for place, query in enumerate(queries) if query.view.model == model}
            view = max((query.view for query in own.values()), key=lambda view: view.state.version)
            _, vectors = await self.encode(view, [text for query in own.values() for text in query.texts])
            owners = np.repeat(list(own), [len(query.texts) for query in own.values()])
            for places in _of_like_depth(own):
                chosen = np.isin(owners, places)
                found = await self._search(
                    view, vectors[chosen], max(own[it].k for it in places), with_embeddings=False
                )
                stops = np.cumsum([len(own[it].texts) for it in places])
                for place, stop in zip(places, stops, strict=True):
                    answers[place] = found.take(slice(stop - len(own[place].texts), stop))
        return [answers[place] for place in range(len(queries))]

    async def encode(self, view: View, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        self.metrics.batches.labels("encoder").observe(len(texts))
        return await self.encoder.call("encode", view, texts)

    async def _search(self, view: View, vectors: np.ndarray, k: int, *, with_embeddings: bool) -> Audiences:
        partials = await self.every_shard("search", view, vectors, k, with_embeddings)
        return merge(partials, (await self.served(view)).manifest.users, k)

    async def simulate(self, view: View, vectors: np.ndarray) -> Audiences:
        pool = (await self.served(view)).manifest.settings.cold.pool
        return await self._search(view, vectors, pool, with_embeddings=True)

    async def embeddings(self, view: View, texts: list[str]) -> list[list[float]]:
        features, vectors = await self.encode(view, texts)
        return await self.ranker.call("embed", view, texts, features, await self.simulate(view, vectors))

    async def known(self, view: View, ids: list[str | None], given: History = NOTHING) -> tuple[History, list[Any]]:
        """The users' stored events and then the `given` ones, by position in `ids`; and the shards' answers."""
        if not any(ids):
            return given, []
        news = History.joined([await self.store.read(events.histories, ids), given])
        return news, await self.every_shard("look_up", view, ids)

    async def recommendations(
        self, view: View, users: list[User], options: ListOptions, wanted: ItemFilter, focus: Focus | None
    ) -> list[Listing]:
        """For some of the request's users."""
        manifest = (await self.served(view)).manifest
        liked = [item for user in users for item in user.history]
        owners = np.repeat(np.arange(len(users)), [len(user.history) for user in users])
        given = History.named(owners, liked) if liked else NOTHING
        news, answers = await self.known(view, [user.id for user in users], given)
        profiles = [user.profile_from(manifest.settings.data.profile_columns or []) for user in users]
        self.metrics.batches.labels("ranker").observe(len(users))
        lists = await self.ranker.call("recommend", view, profiles, news, options, wanted, focus, *answers)
        if not is_personal(focus):
            return lists
        if manifest.settings.rerank.enabled:
            lists = await self.reranker.call("rerank", view, lists, options.page)
        self.metrics.shown("items", (listing.ids for listing in lists), manifest.items)
        return lists

    async def every_shard(self, method: str, *arguments: object) -> list[Any]:
        return await asyncio.gather(*(shard.call(method, *arguments) for shard in self.shards))


def _of_like_depth(queries: dict[int, Query]) -> list[list[int]]:
    """The queries' places, in groups that are searched together. One query's large k is then not the others'."""
    groups: dict[int, list[int]] = {}
    for place, query in queries.items():
        groups.setdefault(max(query.k - 1, 63).bit_length() // 2, []).append(place)
    return list(groups.values())
