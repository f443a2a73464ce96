"""Running the application for the length of a `with` block."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime

from raysys.cluster.session import ray_session
from raysys.config.verbs import Serve, ServiceOptions
from raysys.encoders.hub import fetch
from raysys.errors import InputError, RaysysError, UnavailableError
from raysys.live.claim import claimed
from raysys.live.state import State, read_state
from raysys.platform.console import messages
from raysys.serving.arguments import ServiceArguments
from raysys.serving.copies import copy_of, discard_if_spare
from raysys.serving.keys import Keys
from raysys.serving.listener import bound

QUIET = {"log_level": "ERROR", "enable_access_log": False}
SHUTDOWN_WAITS = 3  # each returns after 30 s, though a replica that is still starting can keep Serve up for longer


@contextmanager
def running(serve: Serve) -> Iterator[str]:
    arguments, host = ServiceArguments(**vars(ServiceOptions.of(serve))), serve.host
    Keys.from_environment().check_host(host)
    with bound(host, serve.port) as reserved, _deployed(arguments, host, port := reserved.getsockname()[1]):
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def _deployed(arguments: ServiceArguments, host: str, port: int) -> Iterator[None]:
    import ray
    from ray import serve

    from raysys.cluster.capacity import largest_cluster
    from raysys.serving.app import application
    from raysys.serving.startup import open_checked

    saved, database = open_checked(arguments)
    for encoder in (saved.manifest.settings.encoder, saved.manifest.settings.profile_encoder):
        fetch(encoder.model, encoder.revision)
    with claimed(database.file) if database.file else nullcontext(), ExitStack() as stack:
        database.migrate()
        earlier = read_state(database)
        before, same_command = earlier.active, earlier.configured == saved.manifest.name
        stack.enter_context(ray_session())
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if (status := serve.status()).proxies or status.applications:
            raise InputError("Ray Serve is already running on this cluster; deploy a file from serve_configs/ instead")
        if ray.cluster_resources().get("GPU"):
            sharers = (arguments.shards + 2) * arguments.replicas
            arguments = replace(arguments, gpus=1000 // sharers / 1000)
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
            if before and same_command and active.name != before.name:
                messages().print(
                    f"The model {before.name}, which was swapped in, is missing or damaged at {before.source}."
                )
            messages().print(f"Model {active.name} from {active.source}{swapped}. Database: {database}")
            yield
        finally:
            for _ in range(SHUTDOWN_WAITS):
                with suppress(ray.exceptions.RayActorError):  # a later call may reach the controller as it dies
                    serve.shutdown()
            with suppress(UnavailableError):
                _tidy(read_state(database), arguments)
            database.engine.dispose()


def _tidy(state: State, arguments: ServiceArguments) -> None:
    """A copy outlasts the service only if nothing else holds its model, and then the user is told."""
    for model in state.models:
        discard_if_spare(model, state.service)
        if not (copy := copy_of(model, state.service)).is_dir():
            continue
        if model in state.serving:
            messages().print(f"Kept {copy}, the only copy of the served model {model.name}.")
        else:
            until = datetime.fromtimestamp(arguments.retention.rollback_until(state), UTC)
            messages().print(
                f"Kept {copy} for a rollback. It holds the users of the model {model.name}, erased ones too. "
                f"The service deletes it after {until:%Y-%m-%d %H:%M} UTC, and you may delete it now."
            )
