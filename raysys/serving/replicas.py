"""What the encoder, shard and ranker deployments run. Each is a thin shell around a part of the loaded model."""

from typing import TYPE_CHECKING

import numpy as np

from raysys.api import load
from raysys.errors import InputError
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
        self.ranker = self.model.ranker

    async def embed(self, texts: list[str], features: np.ndarray, audiences: Audiences) -> list[list[float]]:
        return self.model.placer.embed(texts, features, audiences).tolist()

    async def recommend(self, request: RecommendRequest, *answers: "Users") -> list[tuple[list[str], list[float]]]:
        """`answers` are the shards' to `look_up`."""
        from raysys.search.shard import combine

        users = combine(list(answers))
        histories = [list(dict.fromkeys(user.history)) for user in request.users]
        if items := [item for history in histories for item in history]:
            owners = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
            extra = self.ranker.history_matrix(owners, items, np.ones(len(items)), len(histories))
            users = self.ranker.with_history(users, extra)
        return list(self.ranker.recommend(users, request.k, self.ranker.mask(request.among, request.exclude)))
