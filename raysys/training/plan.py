"""What the driver hands to every worker."""

from dataclasses import dataclass

import numpy as np
from ray.util.queue import Queue

from raysys.backbone.imported import Imported
from raysys.config import Settings
from raysys.data.holdout import Holdout
from raysys.data.items import ItemTexts
from raysys.data.tables import Table
from raysys.model.folder import ModelFolder, Outcome
from raysys.platform.locations import Location, write_whole
from raysys.recommend.signals import Needs


@dataclass(frozen=True)
class Fit:
    """One pass from pairs to a model. A run on raysys's own split makes two: a trial, then a refit on every row."""

    name: str
    holdout: Holdout
    samples: int


@dataclass(frozen=True)
class Plan:
    settings: Settings
    work: Location  # on storage that all workers share
    pairs: Location
    users: int
    items: ItemTexts
    published: np.ndarray  # [items]
    device: str
    threads: int
    validated: Fit | None = None  # a warm start has none
    final: Fit | None = None  # on every row
    imported: Imported | None = None
    profiles: Table | None = None
    previous: ModelFolder | None = None  # of a warm start
    progress: Queue | None = None

    @property
    def log_has(self) -> Needs:
        """As far as validation can tell the scorer what that is worth."""
        kind = self.validated.holdout.kind if self.validated else "given"
        return {"time": Needs.TIMES, "order": Needs.ORDER}.get(kind, Needs.NOTHING)

    @property
    def draft(self) -> Location:
        """The folder that becomes the model."""
        return self.work / "model"

    @property
    def validation(self) -> Location:
        """Where the scorer, the reranker and the sequence model wait, since they outlast the validated fit."""
        return self.work / "validation"

    @property
    def outcome(self) -> Location:
        return self.work / "outcome.json"

    def read_outcome(self) -> Outcome:
        return Outcome.model_validate_json(self.outcome.read_bytes())

    def write_outcome(self, outcome: Outcome) -> None:
        write_whole(self.outcome, outcome.model_dump_json().encode())
