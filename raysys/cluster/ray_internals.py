"""Every name of Ray's that is outside its public API. Check this file first when Ray is upgraded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import ray

if TYPE_CHECKING:
    from ray.train.torch import TorchConfig

HEAD_RESOURCE = "node:__internal_head__"


@contextmanager
def _switched_off(module: object, switch: str) -> Iterator[None]:
    before = getattr(module, switch)
    setattr(module, switch, False)
    try:
        yield
    finally:
        setattr(module, switch, before)


@contextmanager
def local_and_silent() -> Iterator[None]:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER only on import, and has no public way to silence the raylet."""
    from ray._private import ray_constants, worker

    with _switched_off(ray_constants, "ENABLE_RAY_CLUSTER"), _switched_off(worker, "_worker_logs_enabled"):
        yield


def forget_token() -> None:
    """So that Ray reads RAY_AUTH_TOKEN again."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


def is_worker() -> bool:
    """Whether this process runs an actor or a task, on whichever of its threads one asks."""
    return bool(ray.get_runtime_context().worker.mode == ray.WORKER_MODE)


def torch_config_without_process_group() -> TorchConfig:
    from ray.train.torch.config import TorchConfig, _TorchBackend

    class Backend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            """This is where Ray would make the group."""

    class Config(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return Backend

    return Config()


def ran_out_of_memory(worker_failure: BaseException) -> bool:
    """Whether Ray's memory monitor killed that Ray Train worker."""
    return "low on memory" in str(getattr(worker_failure, "health_check_failure", ""))


def proxy_host() -> str:
    """Where Serve's HTTP proxy listens."""
    from ray.serve.context import _get_global_client

    return _get_global_client().http_config.host or ""  # type: ignore[union-attr]
