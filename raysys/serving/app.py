"""Binding the deployments into an application, for `raysys serve` and for the files in serve_configs/."""

from typing import Any, NamedTuple

from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from raysys.cluster.capacity import check_room, largest_cluster
from raysys.cluster.ray_internals import proxy_host
from raysys.errors import InputError
from raysys.live.claim import share_claim
from raysys.platform.process import cores
from raysys.serving.admission import MAX_REQUESTS
from raysys.serving.arguments import Retention, ServiceArguments
from raysys.serving.calls import DeploymentClient
from raysys.serving.copies import reference
from raysys.serving.http import build_app
from raysys.serving.impressions import ImpressionLog
from raysys.serving.keys import Keys
from raysys.serving.listener import DRAIN_SECONDS, Listener
from raysys.serving.maintenance import Maintenance
from raysys.serving.replicas import EncoderReplica, RankerReplica, RerankerReplica, ShardReplica
from raysys.serving.router import Pipeline
from raysys.serving.startup import open_checked, prepare_models
from raysys.serving.swaps import ModelSwaps
from raysys.serving.writes import Writer

# An idle OpenMP thread otherwise spins for milliseconds, on a core that the next stage needs.
REPLICA_ENVIRONMENT = {"GOMP_SPINCOUNT": "10000"}
# The router computes little, and would spend more on passing each request among Serve's three threads.
ROUTER_ENVIRONMENT = {"RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0", "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0"}
# A dead replica is noticed, and another started, within a second.
HEALTH: dict[str, Any] = {"health_check_period_s": 1, "graceful_shutdown_wait_loop_s": 0.2}


class RouterConfig(NamedTuple):
    database: str
    configured: str  # the model that the service was started with
    keys: Keys
    impressions: bool
    retention: Retention
    batches: int
    address: tuple[str, int] | None  # where the router listens, if not behind Serve's proxy

    def __repr__(self) -> str:
        return "RouterConfig"  # the URL may hold a password


@serve.ingress()
class Router:
    listener: Listener | None = None
    impressions: ImpressionLog | None = None

    async def __init__(self, config: RouterConfig, *shards: DeploymentHandle, **others: DeploymentHandle) -> None:  # type: ignore[misc]
        config.keys.check_host(config.address[0] if config.address else proxy_host())
        self.pipeline = Pipeline(config.database, others, shards, config.batches)
        own = serve.get_replica_context()
        handle = serve.get_deployment_handle(own.deployment, own.app_name)
        file = self.pipeline.store.database.file
        self.claim = file and share_claim(file)
        self.impressions = ImpressionLog(self.pipeline.store) if config.impressions else None
        swaps = ModelSwaps(Writer(self.pipeline))
        self.maintenance = Maintenance(swaps, config.retention)
        await swaps.until_serving(config.configured)
        routers = DeploymentClient("router", handle, self.pipeline.metrics)
        self.routes = build_app(swaps, config.keys, self.impressions, routers)
        self.listener = config.address and Listener(self.routes, *config.address)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self.routes

    async def __del__(self) -> None:
        if self.listener:
            await self.listener.close()
        if self.impressions:
            await self.impressions.flush(DRAIN_SECONDS)

    async def families(self) -> list[Any]:
        return self.pipeline.metrics.families()

    async def ping(self) -> None:
        """Answers if the replica is up."""


def build(args: dict[str, Any]) -> serve.Application:
    """What the files in serve_configs/ import."""
    return application(ServiceArguments.from_config(args), None)


def application(arguments: ServiceArguments, address: tuple[str, int] | None) -> serve.Application:
    saved, database = open_checked(arguments)
    database.migrate()
    if database.file and len(largest_cluster()) > 1:
        raise InputError("SQLite cannot serve a cluster of several nodes; set the database to a postgresql:// URL")
    reranks = saved.manifest.settings.rerank.enabled
    heavy = arguments.replicas * (1 + reranks + arguments.shards)
    check_room(heavy, {"CPU": arguments.cpus, "GPU": arguments.gpus}, "the service")
    check_room(heavy + 2 * arguments.replicas, {"CPU": arguments.cpus}, "the service")
    keys, model = Keys.from_environment(), reference(saved)
    prepare_models(model, database, arguments.retention)
    url = database.url.render_as_string(hide_password=False)
    database.engine.dispose()

    def deploy(kind: type, name: str, threads: int, gpus: float, queue: int, target: int) -> serve.Deployment:
        variables = (ROUTER_ENVIRONMENT if kind is Router else REPLICA_ENVIRONMENT) | {"OMP_NUM_THREADS": str(threads)}
        options = {"num_cpus": arguments.cpus, "num_gpus": gpus, "runtime_env": {"env_vars": variables}}
        scale: dict[str, Any] = {"num_replicas": arguments.replicas}
        if arguments.max_replicas:
            limits = {"min_replicas": arguments.replicas, "max_replicas": arguments.max_replicas}
            scale = {"autoscaling_config": limits | {"target_ongoing_requests": target}}
        return serve.deployment(
            kind, name=name, ray_actor_options=options, max_ongoing_requests=queue, **scale, **HEALTH
        )

    def bind(kind: type, name: str, threads: int, gpus: float, *more: int) -> serve.Application:
        threads = max(1, int(arguments.cpus) or threads)
        return deploy(kind, name, threads, gpus, 64, 1).bind(url, model.name, threads, *more)

    # One deployment a shard: replicas of a single deployment cannot be told apart, and one could go missing unseen.
    shards = [
        bind(ShardReplica, f"shard-{index}", cores() // arguments.shards, arguments.gpus, index, arguments.shards)
        for index in range(arguments.shards)
    ]
    others = {
        "encoder": bind(EncoderReplica, "encoder", cores(), arguments.gpus),
        "ranker": bind(RankerReplica, "ranker", cores(), 0),
    }
    if reranks:
        others["reranker"] = bind(RerankerReplica, "reranker", cores(), arguments.gpus)
    batches = 2 if arguments.max_replicas else 1
    config = RouterConfig(url, model.name, keys, arguments.impressions, arguments.retention, batches, address)
    return deploy(Router, "router", 1, 0, 16 * MAX_REQUESTS, MAX_REQUESTS // 4).bind(config, *shards, **others)
