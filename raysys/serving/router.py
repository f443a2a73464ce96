"""The router's reads: it batches requests, calls the encoder and every shard, and merges their answers."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from ray import serve
from ray.serve.handle import DeploymentHandle
from safetensors import safe_open

from raysys.data.columns import ITEM
from raysys.data.pairs import damp
from raysys.errors import UnavailableError
from raysys.live import events
from raysys.live.state import ModelRef, State, read_state
from raysys.ranking.filters import parse_where
from raysys.ranking.listing import Listing, Visitor
from raysys.search.merge import Audiences, merge
from raysys.serving.calls import DATABASE_SECONDS, Part, Store
from raysys.serving.metrics import Metrics
from raysys.serving.pins import open_served
from raysys.serving.schemas import MAX_BATCH, RecommendRequest
from raysys.serving.view import View
from raysys.store import folder as files
from raysys.store.folder import Manifest
from raysys.store.locations import fetched


@dataclass(frozen=True)
class Trained:
    """What the router knows of a model."""

    manifest: Manifest
    is_warm: dict[str, bool]  # of each of its items

    @classmethod
    def load(cls, model: ModelRef, service: str) -> "Trained":
        saved = open_served(model, service)
        with fetched(saved.files / files.ITEMS) as items, fetched(saved.files / files.CATALOGUE) as catalogue:
            ids, likes = pq.read_table(items, columns=[ITEM])[ITEM], safe_open(catalogue, "np").get_tensor("likes")
        return cls(saved.manifest, dict(zip(ids.to_pylist(), (likes > 0).tolist(), strict=True)))


class Query(NamedTuple):
    view: View
    texts: list[str]
    k: int


class Pipeline:
    def __init__(
        self, database: str, parts: dict[str, DeploymentHandle], shards: Sequence[DeploymentHandle], batches: int
    ) -> None:
        """`parts` has the encoder, the ranker and any reranker. `batches` may be on their way at once."""
        self.id = uuid.uuid4().hex[:8]
        self.metrics = Metrics(self.id)
        self.store = Store(database, self.metrics)
        named = {name: Part(name, handle, self.metrics) for name, handle in parts.items()}
        self.shards = [Part(f"shard {index}", handle, self.metrics) for index, handle in enumerate(shards)]
        self.encoder, self.ranker, self.parts = named["encoder"], named["ranker"], [*named.values(), *self.shards]
        self.reranker = named.get("reranker", self.ranker)
        self._trained: dict[str, Trained] = {}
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
        state = await self.store.read(read_state, patience=patience)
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

    async def trained(self, view: View) -> Trained:
        if not (found := self._trained.get(view.model.name)):
            found = await asyncio.to_thread(Trained.load, view.model, view.state.service)
            self._trained = dict([*list(self._trained.items())[-2:], (view.model.name, found)])
        return found

    async def check_ready(self, routers: Part) -> dict[str, int]:
        """How many replicas of each deployment answer."""
        await self.read_state(patience=0)
        probes = await asyncio.gather(*(asyncio.shield(part.alive()) for part in (*self.parts, routers)))
        if missing := [part.name for part, alive in zip(self.parts, probes, strict=False) if not alive]:
            raise UnavailableError(f"{', '.join(missing)} has no replica that answers")
        return {part.name: alive for part, alive in zip((*self.parts, routers), probes, strict=True)}

    async def _audiences(self, queries: list[Query]) -> list[Audiences]:
        answers: dict[int, Audiences] = {}
        for model in {query.view.model for query in queries}:
            own = {place: query for place, query in enumerate(queries) if query.view.model == model}
            view = max((query.view for query in own.values()), key=lambda view: view.state.version)
            texts = [text for query in own.values() for text in query.texts]
            *_, found = await self.search(view, texts, max(query.k for query in own.values()), with_embeddings=False)
            stops = np.cumsum([len(query.texts) for query in own.values()])
            answers |= {
                at: found.take(slice(stop - len(own[at].texts), stop)) for at, stop in zip(own, stops, strict=True)
            }
        return [answers[place] for place in range(len(queries))]

    async def search(
        self, view: View, texts: list[str], k: int, *, with_embeddings: bool
    ) -> tuple[np.ndarray, np.ndarray, Audiences]:
        self.metrics.batches.labels("encoder").observe(len(texts))
        features, vectors = await self.encoder.call("encode", view, texts)
        partials = await self.every_shard("search", view, vectors, k, with_embeddings)
        return features, vectors, merge(partials, (await self.trained(view)).manifest.users, k)

    async def simulate(self, view: View, texts: list[str]) -> tuple[np.ndarray, np.ndarray, Audiences]:
        return await self.search(
            view, texts, (await self.trained(view)).manifest.settings.cold.pool, with_embeddings=True
        )

    async def embeddings(self, view: View, texts: list[str]) -> list[list[float]]:
        features, _, found = await self.simulate(view, texts)
        return await self.ranker.call("embed", view, texts, features, found)

    async def known(self, view: View, ids: list[str | None]) -> tuple[list[dict[str, float]], list[Any]]:
        """Each user's stored events, and the shards' answers about them."""
        if not (named := list({user for user in ids if user is not None})):
            return [{} for _ in ids], []
        live, answers = await asyncio.gather(
            self.store.read(events.histories, named), self.every_shard("look_up", view, ids)
        )
        by_user: dict[str | None, dict[str, float]] = dict(zip(named, live, strict=True))
        return [by_user.get(user, {}) for user in ids], answers

    async def recommendations(self, view: View, request: RecommendRequest) -> list[Listing]:
        manifest = (await self.trained(view)).manifest
        filters = request.among, request.exclude, parse_where(request.where)
        live, answers = await self.known(view, [user.id for user in request.users])
        visitors = []
        for user, stored in zip(request.users, live, strict=True):
            history = stored | {item: 1.0 for item in user.history if item not in stored}
            profile = user.profile_from(manifest.settings.data.profile_columns or [])
            visitors.append(Visitor(profile, list(history), damp(np.array(list(history.values()))).tolist()))
        self.metrics.batches.labels("ranker").observe(len(visitors))
        lists = await self.ranker.call("recommend", view, visitors, request.k, filters, request.spread, *answers)
        if manifest.settings.rerank.enabled:
            lists = await self.reranker.call("rerank", view, lists, request.k)
        self.metrics.shown("items", (listing.ids for listing in lists), manifest.items)
        return lists

    async def every_shard(self, method: str, *arguments: object) -> list[Any]:
        return await asyncio.gather(*(shard.call(method, *arguments) for shard in self.shards))
