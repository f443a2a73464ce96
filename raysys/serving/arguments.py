"""What `raysys serve` and the `args` of a Serve configuration can set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from raysys.config.arguments import About
from raysys.config.verbs import ServiceOptions
from raysys.errors import InputError
from raysys.live.state import State
from raysys.platform.locations import absolute

DEFAULT_DATABASE = "raysys.db"


class Retention(NamedTuple):
    """In seconds."""

    impressions: float
    rollback: float  # of the copy of the previous model

    def rollback_until(self, state: State) -> float:
        return state.swapped_at + self.rollback


@dataclass(frozen=True, kw_only=True, repr=False)
class ServiceArguments(ServiceOptions):
    max_replicas: Annotated[int | None, About("Lets Serve add replicas under load.", ge=1)] = None
    cpus: Annotated[float, About("Reserved for each replica; with 0 they share the machine.", ge=0)] = 0
    gpus: Annotated[float, About("Of the encoder, the reranker and each shard.", ge=0)] = 0

    def __repr__(self) -> str:
        return "ServiceArguments"  # the database's URL may hold a password

    @classmethod
    def from_config(cls, given: Mapping[str, Any]) -> Self:
        if unknown := sorted(given.keys() - {field.name for field in fields(cls)}):
            raise InputError(f"{unknown[0]}: unknown setting")
        return cls(**{"model": os.environ.get("RAYSYS_MODEL", "model"), **given})

    @property
    def retention(self) -> Retention:
        return Retention(self.impression_days * 86400, self.rollback_hours * 3600)

    @property
    def database_or_default(self) -> str:
        """Beside the model folder, so that a newer model put next to it finds the same items and removals."""
        if named := self.database or os.environ.get("RAYSYS_DATABASE"):
            return named
        folder = absolute(self.model)
        return str((folder.parent if isinstance(folder, Path) else Path.cwd()) / DEFAULT_DATABASE)
