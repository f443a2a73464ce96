"""Binding the deployments into an application, for `raysys serve` and for the files in serve_configs/."""

import os
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field
from ray import serve
from ray.serve.handle import DeploymentHandle

from raysys.errors import InputError
from raysys.runtime import cores
from raysys.search.merge import share
from raysys.serving.http import build_routes
from raysys.serving.replicas import EncoderReplica, RankerReplica, RerankerReplica, ShardReplica
from raysys.serving.router import Pipeline
from raysys.store.folder import Manifest, read_manifest

# An idle OpenMP thread otherwise spins for milliseconds, on a core that the next stage needs.
REPLICA_ENVIRONMENT = {"GOMP_SPINCOUNT": "10000"}


class Arguments(BaseModel):
    """The `args` of a Serve configuration."""

    model_config = ConfigDict(extra="forbid")

    model: Path = Field(default_factory=lambda: Path(os.environ.get("RAYSYS_MODEL", "model")))
    shards: int = 1
    threads: int | None = Field(None, ge=1)  # of each replica; by default this machine's cores, divided among shards
    gpus: float = Field(0, ge=0)  # of the encoder, the reranker and each shard


@serve.deployment(name="router", max_ongoing_requests=1024, ray_actor_options={"num_cpus": 0})
@serve.ingress()
class Router:
    def __init__(self, manifest: Manifest, *shards: DeploymentHandle, **parts: DeploymentHandle) -> None:
        self.pipeline = Pipeline(manifest, parts, list(shards))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_routes(self.pipeline)


def build(arguments: Arguments) -> serve.Application:
    folder = arguments.model.expanduser().resolve()
    manifest = read_manifest(folder)
    if not 1 <= arguments.shards <= manifest.users:
        raise InputError(f"shards must be from 1 to the model's {manifest.users} users, got {arguments.shards}")

    def bind(replica: type, name: str, threads: int, gpus: float, *more: Any) -> serve.Application:
        threads = arguments.threads or threads
        variables = REPLICA_ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)}
        options = {"num_cpus": 0, "num_gpus": gpus, "runtime_env": {"env_vars": variables}}
        deployment = serve.deployment(replica, name=name, ray_actor_options=options, max_ongoing_requests=16)
        return deployment.bind(str(folder), manifest.name, threads, *more)

    # One deployment a shard: replicas of a single deployment cannot be told apart, and one could go missing unseen.
    shards = [
        bind(ShardReplica, f"shard-{index}", max(1, cores() // arguments.shards), arguments.gpus, rows)
        for index in range(arguments.shards)
        for rows in [share(manifest.users, index, arguments.shards)]
    ]
    parts = {
        "encoder": bind(EncoderReplica, "encoder", cores(), arguments.gpus),
        "ranker": bind(RankerReplica, "ranker", cores(), 0),
    }
    if manifest.settings.rerank.enabled:
        parts["reranker"] = bind(RerankerReplica, "reranker", cores(), arguments.gpus)
    return Router.bind(manifest, *shards, **parts)  # type: ignore[attr-defined]
