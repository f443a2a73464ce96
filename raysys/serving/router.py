"""The router: it batches requests, calls the encoder and every shard, and merges their answers."""

import asyncio
from collections.abc import Awaitable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from raysys.ranking.listing import Listing
from raysys.search.merge import Audiences, merge
from raysys.serving.schemas import MAX_BATCH, RecommendRequest
from raysys.store.folder import Manifest

T = TypeVar("T")

ENCODER_SECONDS = 120.0
SECONDS = 30.0
PING_SECONDS = 5.0


class UnavailableError(RuntimeError):
    """A part of the service did not answer, so there is no whole answer to give."""


class Query(NamedTuple):
    texts: list[str]
    k: int


async def answer_of(part: str, call: Awaitable[T], seconds: float = SECONDS) -> T:
    try:
        return await asyncio.wait_for(call, seconds)
    except (TimeoutError, RayError, RayServeException) as error:
        raise UnavailableError(f"{part} did not answer ({type(error).__name__})") from error


class Pipeline:
    def __init__(self, manifest: Manifest, parts: dict[str, DeploymentHandle], shards: list[DeploymentHandle]) -> None:
        """`parts` has the encoder, the ranker and any reranker."""
        self.manifest, self.shards, self.parts = manifest, shards, parts
        self.encoder, self.ranker, self.reranker = parts["encoder"], parts["ranker"], parts.get("reranker")

    async def ping(self) -> None:
        parts = {f"the {name}": part for name, part in self.parts.items()}
        parts |= {f"shard {index}": shard for index, shard in enumerate(self.shards)}
        await asyncio.gather(*(answer_of(name, _call(part, "ping"), PING_SECONDS) for name, part in parts.items()))

    # No request waits for company: those that arrive while a batch runs make up the next one.
    @serve.batch(
        max_batch_size=MAX_BATCH,
        batch_wait_timeout_s=0,
        max_concurrent_batches=1,
        batch_size_fn=lambda queries: sum(len(query.texts) for query in queries),
    )
    async def audiences(self, queries: list[Query]) -> list[Audiences]:
        """Called with one query. Its audiences may be longer than it asked for."""
        texts = [text for query in queries for text in query.texts]
        _, found = await self._search(texts, max(query.k for query in queries), with_embeddings=False)
        stops = np.cumsum([len(query.texts) for query in queries])
        return [found.take(slice(stop - len(query.texts), stop)) for query, stop in zip(queries, stops, strict=True)]

    async def embeddings(self, texts: list[str]) -> list[list[float]]:
        features, found = await self._search(texts, self.manifest.settings.cold.pool, with_embeddings=True)
        return await answer_of("the ranker", _call(self.ranker, "embed", texts, features, found))

    async def recommendations(self, request: RecommendRequest) -> list[Listing]:
        answers = await self._every_shard("look_up", [user.id for user in request.users])
        lists = await answer_of("the ranker", _call(self.ranker, "recommend", request, *answers))
        if self.reranker is None:
            return lists
        return await answer_of("the reranker", _call(self.reranker, "rerank", lists, request.k), ENCODER_SECONDS)

    async def _search(self, texts: list[str], k: int, *, with_embeddings: bool) -> tuple[np.ndarray, Audiences]:
        features, vectors = await answer_of("the encoder", _call(self.encoder, "encode", texts), ENCODER_SECONDS)
        return features, merge(await self._every_shard("search", vectors, k, with_embeddings), self.manifest.users, k)

    async def _every_shard(self, method: str, *arguments: object) -> list[Any]:
        calls = (
            answer_of(f"shard {index}", _call(shard, method, *arguments)) for index, shard in enumerate(self.shards)
        )
        return await asyncio.gather(*calls)


def _call(handle: DeploymentHandle, method: str, *arguments: object) -> Awaitable[Any]:
    return getattr(handle, method).remote(*arguments)
