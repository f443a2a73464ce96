"""Running the application on loopback for the length of a `with` block."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raysys.errors import InputError, RaysysError
from raysys.model.hub import fetch
from raysys.runtime import ray_session
from raysys.store.folder import read_manifest

HOST = "127.0.0.1"
QUIET = {"log_level": "ERROR", "enable_access_log": False}


@contextmanager
def running(model: Path, port: int, shards: int) -> Iterator[str]:
    encoder = read_manifest(model.expanduser()).settings.encoder
    port = _free_port(port)
    fetch(encoder.model, encoder.revision)

    import ray
    from ray import serve

    from raysys.serving.app import Arguments, build

    build(Arguments(model=model, shards=shards))  # refuses bad arguments before Ray starts
    with ray_session():
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if serve.status().proxies:
            raise InputError("Ray Serve is already running on this cluster; deploy a file from serve_configs/ instead")
        gpus = 1000 // (shards + 2) / 1000 if ray.cluster_resources().get("GPU") else 0
        try:
            serve.start(http_options={"host": HOST, "port": port}, logging_config=QUIET)
            try:
                serve.run(build(Arguments(model=model, shards=shards, gpus=gpus)), name="raysys", logging_config=QUIET)
            except RuntimeError as error:
                raise RaysysError(f"the service did not start: {str(error).strip().splitlines()[-1]}") from error
            yield f"http://{HOST}:{port}"
        finally:
            serve.shutdown()


def _free_port(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port}: {error}") from None
