"""What the encoder, shard, ranker and reranker deployments run. Each wraps a part of the loaded model."""

from typing import TYPE_CHECKING

import numpy as np

from raysys.api import load
from raysys.errors import InputError
from raysys.ranking.listing import Listing, Visitor
from raysys.search.merge import Audiences, Partial
from raysys.serving.schemas import RecommendRequest

if TYPE_CHECKING:
    from raysys.search.shard import Users


class Replica:
    def __init__(self, folder: str, name: str, threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self.model = load(folder)
        if self.model.name != name:
            raise InputError(f"{folder} now holds another model than the one being served; start the service again")

    async def ping(self) -> None:
        """Answers if the replica is up."""


class EncoderReplica(Replica):
    def __init__(self, folder: str, name: str, threads: int) -> None:
        super().__init__(folder, name, threads)
        self.model.network(["warm up"])

    async def encode(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        features, vectors = self.model.network(texts)
        return features, vectors


class ShardReplica(Replica):
    def __init__(self, folder: str, name: str, threads: int, rows: range) -> None:
        super().__init__(folder, name, threads)
        self.shard = self.model.load_shard(rows)
        self.shard.search(np.ones((1, self.shard.vectors.shape[1]), np.float32), 1)

    async def search(self, vectors: np.ndarray, k: int, with_embeddings: bool) -> Partial:
        return self.shard.search(vectors, k, with_embeddings)

    async def look_up(self, ids: list[str | None]) -> "Users":
        return self.shard.look_up(ids, self.model.manifest.items)


class RankerReplica(Replica):
    def __init__(self, folder: str, name: str, threads: int) -> None:
        super().__init__(folder, name, threads)
        self.recommender = self.model.recommender
        admitted = self.model.ranker.mask(None, [])
        list(self.recommender.recommend(self.model.ranker.strangers(1), [Visitor("warm up")], 1, admitted, 0))

    async def embed(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> list[list[float]]:
        return self.model.placer.embed(texts, features, audiences).tolist()

    async def recommend(self, request: RecommendRequest, *answers: "Users") -> list[Listing]:
        """`answers` are the shards' to `look_up`."""
        from raysys.search.shard import combine

        settings = self.model.settings
        columns, spread = settings.data.profile_columns or [], request.spread
        visitors = [Visitor(user.profile_from(columns), list(dict.fromkeys(user.history))) for user in request.users]
        admitted, depth = self.model.ranker.mask(request.among, request.exclude), settings.rerank.depth(request.k)
        spread = settings.ranking.spread if spread is None else spread
        lists = self.recommender.recommend(combine(list(answers)), visitors, depth, admitted, spread)
        return [listing._replace(texts=listing.texts[: depth - request.k]) for listing in lists]


class RerankerReplica(Replica):
    def __init__(self, folder: str, name: str, threads: int) -> None:
        super().__init__(folder, name, threads)
        assert self.model.reranker
        self.reranker = self.model.reranker

    async def rerank(self, listings: list[Listing], k: int) -> list[Listing]:
        return [self.reranker.rerank(listing, k) for listing in listings]
