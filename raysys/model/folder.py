"""A model folder: its files, and the manifest that describes them."""

import hashlib
import json
from typing import Any, NamedTuple

import xxhash
from pydantic import BaseModel, ValidationError

from raysys.config import Settings
from raysys.errors import InputError, describe, first_line
from raysys.model.upgrade import manifest_from_format_2
from raysys.platform.locations import Location, absolute, file_sizes

OLDEST_FORMAT, FORMAT = 2, 9
MANIFEST = "manifest.json"
USERS = "users"  # a folder of row ranges
EVENTS = "events"  # another; format 2 has none
ENCODER = "encoder.safetensors"
ITEMS = "items.arrow"
FACTS = "facts.arrow"
VALUES = "values.arrow"  # of the items' attributes
WORDS = "words.arrow"  # only if the catalogue is large
CATALOGUE = "catalogue.safetensors"
INDEXES = "indexes"  # a folder with one for each searched column; only if the catalogue is large
PLACEMENT = "placement.safetensors"
SCORER = "scorer.safetensors"
SEQUENCE = "sequence.safetensors"  # only if the log had an order
TRENDS = "trends.safetensors"
NEXT_LIKES = "newcomers.safetensors"  # with the items' meaning
PROFILE_TERMS = "attributes.json"
HOLDOUT = "holdout.json"  # only in a model that was not fitted again on its held-out rows
RERANKER = "reranker.safetensors"


class Epoch(BaseModel):
    epoch: int
    train_loss: float
    validation_loss: float | None
    items: int
    seconds: float


class WorkerUse(BaseModel):
    users: int
    user_state_bytes: int  # vocabulary, its optimiser state, backbone embeddings and histories
    peak_memory_bytes: int


class Outcome(BaseModel):
    """What training reports."""

    epochs: list[Epoch]
    best_epoch: int
    workers: list[WorkerUse]
    pools: dict[int, float] = {}  # the reranker's validation NDCG by pool size, with 0 for none
    indexes: list[dict[str, float]] = []  # what was measured of each approximate index when it was built
    int8: dict[str, float] = {}  # by pretrained model's setting: how closely int8 followed float32 on the catalogue
    cut_texts: int = 0  # items whose text is longer than the encoder reads
    held_out: dict[str, Any] | None = None  # scored on raysys's own split, before the final fit


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    created: str
    settings: Settings  # with the encoder's commit, the text columns and the lowest like filled in
    fingerprint: str  # of the train and validation rows and the item texts
    users: int
    items: int
    counts: dict[str, int]
    imported_backbone: bool
    warm_start: str | None = None  # the model that this one went on from
    outcome: Outcome
    files: dict[str, int]  # bytes
    checksums: dict[str, str] = {}  # XXH3; format 2 has none
    subfolder: str = ""  # of the files

    def require_users(self, verb: str) -> None:
        if not self.users:
            raise InputError(f"{verb} needs users, and this model has only a catalogue; train it with a log")


class ModelFolder(NamedTuple):
    """A complete model, as it is stored."""

    folder: Location
    manifest: Manifest

    @property
    def files(self) -> Location:
        return self.folder / self.manifest.subfolder if self.manifest.subfolder else self.folder

    def verify(self) -> ModelFolder:
        """Read every file, and refuse the model if one is not what training wrote."""
        for name, expected in self.manifest.checksums.items():
            if _checksum(self.files / name) != expected:
                raise InputError(f"{self.folder}: {name} is damaged: its checksum differs; copy the model again")
        return self


def checksums_of(folder: Location) -> dict[str, str]:
    return {name: _checksum(folder / name) for name in file_sizes(folder)}


def _checksum(path: Location) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[call-overload]


def read_manifest(folder: Location) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder}: not a model folder (it has no {MANIFEST})")
    try:
        content = json.loads(path.read_bytes())
        stored = content.get("format", FORMAT) if isinstance(content, dict) else FORMAT
        if stored not in range(OLDEST_FORMAT, FORMAT + 1):
            raise InputError(
                f"{folder}: the model has format {stored}, and this raysys reads {OLDEST_FORMAT} to {FORMAT}"
            )
        return Manifest.model_validate(manifest_from_format_2(content) if stored == 2 else content)
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: not valid JSON: {first_line(error)}") from None


def open_model(place: str | Location) -> ModelFolder:
    folder = absolute(place)
    saved = ModelFolder(folder, read_manifest(folder))
    for name, size in saved.manifest.files.items():
        if not (saved.files / name).is_file() or (saved.files / name).stat().st_size != size:
            raise InputError(f"{folder}: {name} is missing or incomplete")
    return saved
