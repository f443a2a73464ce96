"""How a finished model folder takes the place of an old one."""

import os
import shutil
from pathlib import Path

from raysys.errors import InputError
from raysys.store.folder import CATALOGUE, MANIFEST, RERANKER, Manifest
from raysys.store.locations import Location, file_sizes, move, write_whole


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
