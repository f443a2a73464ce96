"""Joining a Ray cluster, or starting a private one that talks to nothing beyond loopback."""

import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from raysys.platform.process import environment

NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled", "HF_HUB_DISABLE_TELEMETRY": "1"}
LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray replaces 127.0.0.1 by the LAN address
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    **NO_REPORTS,
}
SERVE = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "raysys.serving.proxy.middlewares"}
EMBEDDED = {
    # It has no dashboard. Ray Train would end each run by waiting 12 s for one; this port refuses at once.
    "RAY_API_SERVER_ADDRESS": "http://127.0.0.1:0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Nobody follows its workers' logs, and looking for new lines would take a twentieth of a core.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "inf",
}
CLUSTER_FILE = "ray_bootstrap_config.yaml"  # in the home folder
OBJECT_STORE_BYTES = 3 << 29  # Ray never gives these pages back, so beyond this it spills to disk


def on_this_node() -> dict[str, Any]:
    """Options that keep an actor beside the caller."""
    import ray

    return {"label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}


def private_home(folder: Path) -> dict[str, str]:
    """The environment in which Ray's processes start.

    Ray's dashboard queries cloud metadata addresses, even with usage statistics off, unless it finds a cluster
    configuration in the home folder. So it gets a home of its own. Workers inherit that, so it has a link to
    everything in the real one: ~/.aws, ~/.pgpass and whatever else a library looks for there.
    """
    (folder / CLUSTER_FILE).write_text("{}")
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # a service's account may have no home
        for path in Path.home().absolute().iterdir():
            if path.name != CLUSTER_FILE:
                (folder / path.name).symlink_to(path)
    # These may not exist yet, and must outlast the private home.
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    return {**LOOPBACK, **SERVE, "HOME": str(folder), "XDG_CACHE_HOME": cache, "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def ray_session() -> Iterator[None]:
    """Use the caller's Ray, or the cluster at RAY_ADDRESS (set inside `ray job submit`), or an embedded one."""
    import ray

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        if os.environ.get("RAY_ADDRESS", "local") != "local":
            stack.callback(ray.shutdown)
            ray.init(logging_level=logging.ERROR, log_to_driver=False)
        else:
            _start_embedded(stack)
        yield


def _start_embedded(stack: ExitStack) -> None:
    import ray

    from raysys.cluster.ray_internals import forget_token, local_and_silent

    home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="raysys-")))
    stack.enter_context(local_and_silent())
    # A few of Ray's ports listen on every interface whatever the address, so the cluster gets a token of its own.
    stack.callback(forget_token)
    stack.enter_context(environment({**LOOPBACK, "RAY_AUTH_TOKEN": secrets.token_hex(32)}))
    forget_token()
    others = set(psutil.Process().children())
    started: list[psutil.Process] = []
    stack.callback(_stop, started)
    with environment(private_home(home) | EMBEDDED):
        try:
            ray.init(
                address="local",
                include_dashboard=False,
                object_store_memory=min(OBJECT_STORE_BYTES, psutil.virtual_memory().available // 4),
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        finally:
            started += set(psutil.Process().children()) - others
    if threading.current_thread() is threading.main_thread():
        # Installing Python's handler again displaces Ray's native one, which prints a stack trace on SIGTERM.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _stop(started: list[psutil.Process]) -> None:
    """Ray's shutdown does not wait for its workers."""
    import ray

    family = list(started)
    for process in started:
        with suppress(psutil.Error):
            family += process.children(recursive=True)
    ray.shutdown()
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(family, timeout=2)
