"""What `raysys serve` and the `args` of a Serve configuration can set."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from raysys.config import IMPRESSION_DAYS, ROLLBACK_HOURS
from raysys.errors import InputError, describe
from raysys.live.state import State
from raysys.store.folder import absolute

DEFAULT_DATABASE = "raysys.db"


class Retention(NamedTuple):
    """In seconds."""

    impressions: float
    rollback: float  # of the copy of the previous model

    def rollback_until(self, state: State) -> float:
        return state.swapped_at + self.rollback


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(default_factory=lambda: os.environ.get("RAYSYS_MODEL", "model"))
    database: str | None = Field(default_factory=lambda: os.environ.get("RAYSYS_DATABASE"), repr=False)
    impressions: bool = False
    impression_days: float = Field(IMPRESSION_DAYS, gt=0)  # after which they are deleted
    rollback_hours: float = Field(ROLLBACK_HOURS, ge=0)  # for which the copy of a model outlasts a swap
    shards: int = Field(1, ge=1)
    replicas: int = Field(1, ge=1)  # of each deployment
    max_replicas: int | None = Field(None, ge=1)  # lets Serve add replicas under load
    cpus: float = Field(0, ge=0)  # reserved for each replica; with 0 they share the machine
    gpus: float = Field(0, ge=0)  # of the encoder, the reranker and each shard

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> "Arguments":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(describe(error)) from None

    @property
    def retention(self) -> Retention:
        return Retention(self.impression_days * 86400, self.rollback_hours * 3600)

    @property
    def database_or_default(self) -> str:
        """Beside the model folder, so that a newer model put next to it finds the same items and removals."""
        folder = absolute(self.model)
        return self.database or str((folder.parent if isinstance(folder, Path) else Path.cwd()) / DEFAULT_DATABASE)
