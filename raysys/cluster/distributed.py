"""A model whose batch verbs are spread over a Ray cluster: users on shard actors, and the rows on worker actors."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np
import ray
import torch

from raysys.audience.merge import Partial, join
from raysys.cluster.capacity import check_room, choose_workers
from raysys.cluster.devices import usable_device
from raysys.cluster.session import ray_session
from raysys.config import ReadSettings, TrainSettings
from raysys.errors import InputError, RaysysError, first_line
from raysys.model.folder import USERS, ModelFolder
from raysys.model.loaded import LoadedModel
from raysys.platform.ranges import share
from raysys.users.fitted import FittedUsers


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), RaysysError):
            raise cause from None
        raise RaysysError(f"a worker failed: {first_line(cause or error)}") from error


class _Shard:
    def __init__(self, saved: ModelFolder, rows: range, threads: int) -> None:
        torch.set_num_threads(threads)
        self.shard = LoadedModel(saved, usable_device()).load_shard(rows)

    def call(self, method: str, *arguments: object) -> object:
        return getattr(self.shard, method)(*arguments)


class RemoteShards:
    def __init__(self, actors: list[Any]) -> None:
        self.actors = actors

    def _each(self, *call: object) -> list[Any]:
        return _result([actor.call.remote(*call) for actor in self.actors])

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        return join(self._each("search", items, k, with_embeddings, excluded), k)

    def look_up(self, ids: Sequence[str | None]) -> FittedUsers:
        return FittedUsers.combined(self._each("look_up", ids))

    def most_active(self, count: int) -> list[tuple[int, str]]:
        return [user for found in self._each("most_active", count) for user in found]


class _Worker:
    def __init__(self, saved: ModelFolder, shards: RemoteShards, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model = LoadedModel(saved, usable_device())
        self.model.shard = shards

    def prepare(self, prepare: Callable[[LoadedModel], Callable[[Any], Any]]) -> None:
        self.work = prepare(self.model)

    def run(self, task: object) -> object:
        return self.work(task)


class DistributedModel(LoadedModel):
    """Consume one stream before starting the next."""

    workers: list[Any]

    def map[T, R](self, prepare: Callable[[LoadedModel], Callable[[T], R]], tasks: Iterable[T]) -> Iterator[R]:
        _result([worker.prepare.remote(prepare) for worker in self.workers])
        pending: deque[Any] = deque()
        for worker, task in zip(cycle(self.workers), tasks):
            pending.append(worker.run.remote(task))
            if len(pending) > 2 * len(self.workers):
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())


@contextmanager
def distributed(saved: ModelFolder, count: int, read: ReadSettings | None) -> Iterator[LoadedModel]:
    """With `count` shards, and as many workers."""
    users = saved.manifest.users
    if count < 1 or 0 < users < count:
        raise InputError(f"workers must be from 1 to the model's {users} users, got {count}")
    with ray_session():
        sizes = choose_workers(TrainSettings(workers=count), "--workers")
        memory = sum(size for name, size in saved.manifest.files.items() if name.startswith(USERS)) // count
        check_room(count, {"memory": memory}, "--workers")
        shard = ray.remote(num_cpus=0, memory=memory, scheduling_strategy="SPREAD")(_Shard)
        worker = ray.remote(num_cpus=sizes.cpus, num_gpus=int(sizes.device == "cuda"))(_Worker)
        shards = RemoteShards([shard.remote(saved, share(users, it, count), sizes.threads) for it in range(count)])
        model = DistributedModel(saved, usable_device(), read)
        model.shard, model.workers = shards, [worker.remote(saved, shards, sizes.threads) for _ in range(count)]
        try:
            yield model
        finally:
            for actor in (*model.workers, *shards.actors):
                ray.kill(actor)
