"""The manifest of a model folder, and how a finished folder takes the place of an old one."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from raysys.config import Settings
from raysys.errors import InputError, describe, first_line

FORMAT = 1
MANIFEST = "manifest.json"
USERS = "users"  # a folder of row ranges
ENCODER = "encoder.safetensors"
ITEMS = "items.parquet"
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
    outcome: Outcome
    files: dict[str, int]  # bytes


def file_sizes(folder: Path) -> dict[str, int]:
    return {str(path.relative_to(folder)): path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a complete model folder."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder}: not a model folder (it has no {MANIFEST})")
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
            raise InputError(f"{folder}: model format {content['format']} needs a newer raysys")
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None
    except (json.JSONDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: not valid JSON: {first_line(error)}") from None
    for name, size in manifest.files.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise InputError(f"{folder}: {name} is missing or incomplete")
    return manifest


def check_destination(out: Path) -> None:
    """Only a model or an empty folder may be replaced."""
    if out.exists() and not (out.is_dir() and (not any(out.iterdir()) or (out / CATALOGUE).is_file())):
        raise InputError(f"{out}: it exists and is not a model folder; choose another --out")


def publish(draft: Path, out: Path) -> None:
    """Rename `draft` to `out`. Files that the user keeps in the old folder move into the new one."""
    check_destination(out)
    for path in draft.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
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
