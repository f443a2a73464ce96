"""Running the application for the length of a `with` block."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from raysys.api import messages
from raysys.errors import InputError, RaysysError, UnavailableError
from raysys.live.state import read_state
from raysys.model.hub import fetch
from raysys.runtime import ray_session
from raysys.serving.arguments import Arguments
from raysys.serving.keys import Keys
from raysys.serving.listener import bound
from raysys.serving.pins import unpin

QUIET = {"log_level": "ERROR", "enable_access_log": False}


@contextmanager
def running(arguments: Arguments, host: str, port: int) -> Iterator[str]:
    Keys.from_environment().check_host(host)
    with bound(host, port) as reserved, _deployed(arguments, host, port := reserved.getsockname()[1]):
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def _deployed(arguments: Arguments, host: str, port: int) -> Iterator[None]:
    import ray
    from ray import serve

    from raysys.capacity import largest_cluster
    from raysys.serving.app import application, open_checked

    saved, database = open_checked(arguments)
    fetch(saved.manifest.settings.encoder.model, saved.manifest.settings.encoder.revision)
    with ray_session():
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if (status := serve.status()).proxies or status.applications:
            raise InputError("Ray Serve is already running on this cluster; deploy a file from serve_configs/ instead")
        if ray.cluster_resources().get("GPU"):
            arguments.gpus = 1000 // ((arguments.shards + 2) * arguments.replicas) / 1000
        try:
            lone = arguments.replicas == 1 and len(largest_cluster()) == 1
            deployments, options = application(arguments, (host, port) if lone else None), {"host": host, "port": port}
            serve.start("Disabled" if lone else None, http_options=options, logging_config=QUIET)
            try:
                serve.run(deployments, name="raysys", logging_config=QUIET)
            except RuntimeError as error:
                raise RaysysError(f"the service did not start: {str(error).strip().splitlines()[-1]}") from error
            active = read_state(database).serving[0]
            swapped = "" if active.name == saved.manifest.name else f", which was swapped in for {saved.folder}"
            messages().print(f"Model {active.name} from {active.source}{swapped}. Database: {database}")
            yield
        finally:
            serve.shutdown()
            with suppress(UnavailableError):
                state = read_state(database)
                for model in filter(None, (*state.serving, state.previous)):
                    unpin(model, state.service, only_if_spare=True)
            database.engine.dispose()
