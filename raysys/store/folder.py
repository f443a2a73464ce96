"""The manifest of a model folder, and how a finished folder takes the place of an old one."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from raysys.config import Settings
from raysys.errors import InputError, describe, first_line
from raysys.store.locations import Location, file_sizes, locate, move, write_whole

FORMAT = 2
MANIFEST = "manifest.json"
USERS = "users"  # a folder of row ranges
ENCODER = "encoder.safetensors"
ITEMS = "items.parquet"
FACTS = "facts.parquet"
CATALOGUE = "catalogue.safetensors"
PLACEMENT = "placement.safetensors"
BLEND = "blend.safetensors"
NEWCOMERS = "newcomers.safetensors"
ATTRIBUTES = "attributes.json"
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
    subfolder: str = ""  # of the files


class Saved(NamedTuple):
    """A complete model folder."""

    folder: Location
    manifest: Manifest

    @property
    def files(self) -> Location:
        return self.folder / self.manifest.subfolder if self.manifest.subfolder else self.folder


def absolute(place: str | Location) -> Location:
    found = locate(place)
    return found.resolve() if isinstance(found, Path) else found


def read_manifest(folder: Location) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder}: not a model folder (it has no {MANIFEST})")
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
            raise InputError(f"{folder}: the model has format {content['format']}, and this raysys reads {FORMAT}")
        return Manifest.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: not valid JSON: {first_line(error)}") from None


def open_model(place: str | Location) -> Saved:
    folder = absolute(place)
    saved = Saved(folder, read_manifest(folder))
    for name, size in saved.manifest.files.items():
        if not (saved.files / name).is_file() or (saved.files / name).stat().st_size != size:
            raise InputError(f"{folder}: {name} is missing or incomplete")
    return saved


def check_destination(out: Location) -> None:
    """Only a model or an empty folder may be replaced. On an object store, nothing is."""
    is_model = (out / CATALOGUE).is_file() or not isinstance(out, Path)
    if out.exists() and not (out.is_dir() and (is_model or not any(out.iterdir()))):
        raise InputError(f"{out}: it exists and is not a model folder; choose another --out")


def publish(draft: Location, manifest: Manifest, out: Location) -> None:
    """Make `draft` the model at `out`, in one step."""
    check_destination(out)
    if isinstance(draft, Path) and isinstance(out, Path):
        write_whole(draft / MANIFEST, manifest.model_dump_json(indent=1).encode())
        _rename(draft, out)
        return
    # An object store cannot rename a folder. Each model gets its own, and the manifest above them names the newest.
    for name in file_sizes(draft):
        move(draft / name, out / manifest.name / name)
    for folder, subfolder in ((out / manifest.name, ""), (out, manifest.name)):
        content = manifest.model_copy(update={"subfolder": subfolder}).model_dump_json(indent=1)
        write_whole(folder / MANIFEST, content.encode())


def _rename(draft: Path, out: Path) -> None:
    """Files that the user keeps in the old folder move into the new one."""
    for name in file_sizes(draft):
        with (draft / name).open("rb") as file:
            os.fsync(file.fileno())
    if not out.exists():
        draft.rename(out)
        return
    previous = out.with_name(f"{out.name}.replaced-{os.getpid()}")
    try:
        out.rename(previous)
        draft.rename(out)
    finally:
        if not out.exists():
            previous.rename(out)
    for path in previous.iterdir():
        if not (out / path.name).exists() and path.name != RERANKER:
            path.rename(out / path.name)
    shutil.rmtree(previous)
