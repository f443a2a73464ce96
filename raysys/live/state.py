"""The one row that says which models are served, and counts every change.

Each writer updates it first. That puts writers in a queue, so versions are given out in the order of commits, and a
reader who has seen one version has seen all before it.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import sqlalchemy as sa

from raysys.live.database import Database

LEASE_SECONDS = 10.0


class ModelRef(NamedTuple):
    name: str
    source: str  # the folder that it was read from


class State(NamedTuple):
    service: str  # tells this database from others
    version: int  # of the latest change
    removals: int  # the version of the latest removal of users
    active: ModelRef | None
    incoming: ModelRef | None  # takes over once every live item is placed for it
    previous: ModelRef | None
    swapped_at: float = 0.0  # when that one gave way
    configured: str | None = None  # the name of the model that the service was last started with

    @property
    def serving(self) -> list[ModelRef]:
        return [model for model in (self.active, self.incoming) if model]

    @property
    def models(self) -> list[ModelRef]:
        return [model for model in (self.active, self.incoming, self.previous) if model]


def _state(row: Any) -> State:
    models = (ModelRef(*json.loads(it)) if it else None for it in (row.active, row.incoming, row.previous))
    active, incoming, previous = models
    return State(row.service, row.version, row.removals, active, incoming, previous, row.swapped_at, row.configured)


def read_state(database: Database) -> State:
    return _state(database.rows(database.tables.state.select())[0])


class Write:
    def __init__(self, connection: sa.Connection, row: Any) -> None:
        self.connection, self.row, self.state = connection, row, _state(row)
        self.execute, self._versions = connection.execute, count(row.version + 1)
        self.changes: dict[str, Any] = {}

    def next_version(self) -> int:
        self.changes["version"] = next(self._versions)
        return self.changes["version"]

    def set_models(self, **models: ModelRef | None) -> None:
        self.next_version()
        self.changes |= {role: model and json.dumps(model) for role, model in models.items()}


@contextmanager
def writing(database: Database) -> Iterator[Write]:
    state = database.tables.state
    with database.transaction(writes=True) as connection:
        write = Write(
            connection, connection.execute(state.update().values(version=state.c.version).returning(state)).one()
        )
        yield write
        if write.changes:
            connection.execute(state.update().values(write.changes))


def propose(database: Database, model: ModelRef, *, at_start: bool = False, keep_swap: bool = True) -> None:
    """Make `model` the next to serve. Starting again with the same model as last time undoes no swap made since."""
    with writing(database) as write:
        active = write.state.active
        if at_start and keep_swap and write.state.configured == model.name and active and active.name != model.name:
            return
        if at_start:
            write.changes["configured"] = model.name
        if active and active.name == model.name:
            write.set_models(active=model, incoming=None)
        else:
            write.set_models(incoming=model)


def conclude(database: Database, model: ModelRef, *, accepted: bool) -> ModelRef | None:
    """Activate or drop the incoming `model`. Returns any model that is no longer needed, not even for a rollback."""
    placements = database.tables.placements
    with writing(database) as write:
        state = write.state
        if state.incoming != model:
            return None
        write.set_models(incoming=None)
        kept = [state.active, model if accepted else state.previous]
        if accepted:
            write.set_models(active=model, previous=state.active)
            write.changes["swapped_at"] = time.time()
        names = [it.name for it in kept if it]
        write.execute(placements.delete().where(placements.c.model.not_in(names)))
    return next((it for it in (state.previous, model) if it and it.name not in names), None)


def drop_previous(database: Database) -> ModelRef | None:
    """Give up the rollback. Returns the model that it would have brought back, unless that is on its way in."""
    placements = database.tables.placements
    with writing(database) as write:
        previous, names = write.state.previous, [model.name for model in write.state.serving]
        write.set_models(previous=None)
        write.execute(placements.delete().where(placements.c.model.not_in(names)))
    return previous if previous and previous.name not in names else None


def lease(database: Database, router: str) -> bool:
    """Whether this router is the one that does the background work for the next few seconds."""
    with writing(database) as write:
        if write.row.keeper != router and write.row.kept_until > time.time():
            return False
        write.changes |= {"keeper": router, "kept_until": time.time() + LEASE_SECONDS}
    return True


def release(database: Database) -> None:
    """End any lease, which a service that was killed would otherwise still hold."""
    with writing(database) as write:
        write.changes["kept_until"] = 0
