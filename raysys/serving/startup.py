"""What a service checks and puts in order before any replica starts."""

import time
from pathlib import Path

from raysys.errors import InputError
from raysys.live import state as states
from raysys.live.database import Database
from raysys.live.state import ModelRef
from raysys.model.folder import ModelFolder, open_model
from raysys.serving.arguments import Retention, ServiceArguments
from raysys.serving.copies import keep, sweep
from raysys.serving.swaps import check_shards


def open_checked(arguments: ServiceArguments) -> tuple[ModelFolder, Database]:
    """All that can be refused without Ray."""
    saved = open_model(arguments.model)
    check_shards(saved.manifest, arguments.shards)
    database = Database(arguments.database_or_default)
    if database.file and isinstance(saved.folder, Path) and database.file.is_relative_to(saved.folder):
        raise InputError(f"{database}: the database must lie outside the model folder, which training replaces")
    return saved, database


def prepare_models(model: ModelRef, database: Database, retention: Retention) -> None:
    """Copy the models that the service will need. A swapped-in one that is lost gives way to the configured `model`."""
    before = states.read_state(database)

    def can_keep(other: ModelRef) -> bool:
        try:
            keep(other, before.service)
        except InputError:
            return False
        return True

    is_swapped = before.active and before.active.name != model.name
    keeps_swap = bool(before.active and is_swapped and can_keep(before.active))
    if not (keeps_swap and before.configured == model.name):
        keep(model, before.service)
    states.propose(database, model, at_start=True, keep_swap=keeps_swap)
    states.release(database)
    state = states.read_state(database)
    kept = state.models if time.time() < retention.rollback_until(state) else state.serving
    sweep([*before.models, model], kept, state.service)
    for other in set(kept) - {model, before.active}:
        can_keep(other)
