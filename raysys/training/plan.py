"""What the driver hands to every worker."""

from dataclasses import dataclass
from pathlib import Path

from raysys.backbone.imported import Imported
from raysys.config import Settings
from raysys.data.holdout import Holdout
from raysys.data.items import ItemTexts
from raysys.data.tables import Table

MODEL = "model"  # the folder, within the work folder, that becomes the model
OUTCOME = "outcome.json"


@dataclass(frozen=True)
class Fit:
    """One pass from pairs to a model. A run on raysys's own split makes two: a trial, then a refit on every row."""

    name: str
    holdout: Holdout
    samples: int


@dataclass(frozen=True)
class Plan:
    settings: Settings
    work: Path  # on storage that all workers share
    pairs: Path
    users: int
    items: ItemTexts
    imported: Imported | None
    profiles: Table | None
    fits: list[Fit]
    device: str
    threads: int
