"""Running the application for the length of a `with` block."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from raysys.api import messages
from raysys.errors import InputError, RaysysError, UnavailableError
from raysys.live.state import read_state
from raysys.model.hub import fetch
from raysys.runtime import ray_session
from raysys.serving.arguments import Arguments
from raysys.serving.keys import Keys
from raysys.serving.pins import unpin

QUIET = {"log_level": "ERROR", "enable_access_log": False}


@contextmanager
def running(arguments: Arguments, host: str, port: int) -> Iterator[str]:
    Keys.from_environment().check_host(host)
    port = _free_port(host, port)

    import ray
    from ray import serve

    from raysys.serving.app import build, open_checked

    saved, database = open_checked(arguments)
    fetch(saved.manifest.settings.encoder.model, saved.manifest.settings.encoder.revision)
    with ray_session():
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if serve.status().proxies:
            raise InputError("Ray Serve is already running on this cluster; deploy a file from serve_configs/ instead")
        if ray.cluster_resources().get("GPU"):
            arguments.gpus = 1000 // ((arguments.shards + 2) * arguments.replicas) / 1000
        try:
            application = build(arguments)
            serve.start(http_options={"host": host, "port": port}, logging_config=QUIET)
            try:
                serve.run(application, name="raysys", logging_config=QUIET)
            except RuntimeError as error:
                raise RaysysError(f"the service did not start: {str(error).strip().splitlines()[-1]}") from error
            active = read_state(database).serving[0]
            swapped = "" if active.name == saved.manifest.name else f", which was swapped in for {saved.folder}"
            messages().print(f"Model {active.name} from {active.source}{swapped}. Database: {database}")
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            serve.shutdown()
            with suppress(UnavailableError):
                state = read_state(database)
                for model in filter(None, (*state.serving, state.previous)):
                    unpin(model, state.service, only_if_spare=True)
            database.engine.dispose()


def _free_port(host: str, port: int) -> int:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {error}") from None
