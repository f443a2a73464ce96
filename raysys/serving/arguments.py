"""What `raysys serve` and the `args` of a Serve configuration can set."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from raysys.errors import InputError, describe
from raysys.store.folder import absolute

DEFAULT_DATABASE = "raysys.db"


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(default_factory=lambda: os.environ.get("RAYSYS_MODEL", "model"))
    database: str | None = Field(default_factory=lambda: os.environ.get("RAYSYS_DATABASE"), repr=False)
    impressions: bool = False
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
    def database_or_default(self) -> str:
        """Beside the model folder, so that a newer model put next to it finds the same items and removals."""
        folder = absolute(self.model)
        return self.database or str((folder.parent if isinstance(folder, Path) else Path.cwd()) / DEFAULT_DATABASE)
