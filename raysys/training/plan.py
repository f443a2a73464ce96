"""What the driver hands to every worker."""

from dataclasses import dataclass

from ray.util.queue import Queue

from raysys.backbone.imported import Imported
from raysys.config import Settings
from raysys.data.holdout import Holdout
from raysys.data.items import ItemTexts
from raysys.data.tables import Table
from raysys.store.folder import Saved
from raysys.store.locations import Location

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
    work: Location  # on storage that all workers share
    pairs: Location
    users: int
    items: ItemTexts
    fits: list[Fit]
    device: str
    threads: int
    imported: Imported | None = None
    profiles: Table | None = None
    previous: Saved | None = None  # of a warm start
    progress: Queue | None = None
