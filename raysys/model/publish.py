"""How a finished model takes the place of an old one, so that a crash at any moment leaves one of them whole.

No step swaps two folders, which neither NFS nor an object store can do. The new model goes into a subfolder, and
takes over when the one manifest above it is replaced. The user's own files are never touched.
"""

import json
import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from raysys.errors import InputError
from raysys.model.folder import CATALOGUE, HOLDOUT, MANIFEST, RERANKER, USERS, Manifest
from raysys.platform.locations import Location, duplicate, file_sizes, remove, write_whole

STAGE = ".publishing-"  # begins the name of a local subfolder
CLAIMED = "claimed.json"  # in a stage: the names that models have had in the folder above it
# Loading finds these by name, so a stale one must go even if no manifest lists it.
FOUND_BY_NAME = (HOLDOUT, RERANKER, f"{USERS}/rows-*")


def check_destination(out: Location) -> None:
    """Only a model or an empty folder may be replaced. On an object store, nothing is."""
    is_model = not isinstance(out, Path) or (out / CATALOGUE).is_file() or _stages(out)
    if out.exists() and not (out.is_dir() and (is_model or not any(out.iterdir()))):
        raise InputError(f"{out}: it exists and is not a model folder; choose another --out")


def publish(draft: Location, manifest: Manifest, out: Location) -> None:
    """Make `draft` the model at `out`. The draft stays, since a run that is killed here resumes from it."""
    check_destination(out)
    if not (isinstance(draft, Path) and isinstance(out, Path)):
        _assemble(draft, manifest, out / manifest.name)
        write_whole(out / MANIFEST, _pointing_to(manifest.name, manifest))
        return
    stage = draft.with_name(f"{STAGE}{uuid.uuid4().hex[:12]}")
    _assemble(draft, manifest, stage)
    if out.exists():
        _replace(Path(shutil.move(stage, out)), manifest, out)
    else:
        _flush_all(stage)
        stage.rename(out)
        _flush(out.parent)


def _pointing_to(subfolder: str, manifest: Manifest) -> bytes:
    return manifest.model_copy(update={"subfolder": subfolder}).model_dump_json(indent=1).encode()


def _assemble(draft: Location, manifest: Manifest, folder: Location) -> None:
    for name in file_sizes(draft):
        duplicate(draft / name, folder / name)
    write_whole(folder / MANIFEST, _pointing_to("", manifest))


def _replace(stage: Path, manifest: Manifest, out: Path) -> None:
    """The manifest points into the stage for as long as the files in `out` are a mixture of two models."""
    names, claimed = set(file_sizes(stage)) - {MANIFEST}, _claimed(out)
    write_whole(stage / CLAIMED, json.dumps(sorted(claimed | names)).encode())
    _flush_all(stage)
    # Whatever a crash leaves half made lies in the stage, which the next model clears away.
    scratch = stage / "scratch"

    scratch.write_bytes(_pointing_to(stage.name, manifest))
    _put(scratch, out / MANIFEST)
    for name in claimed - names:
        _drop(name, out)
    for name in names:
        duplicate(stage / name, scratch)
        _put(scratch, out / name)
    scratch.write_bytes(_pointing_to("", manifest))
    _put(scratch, out / MANIFEST)

    for finished in _stages(out):
        remove(finished)


def _stages(out: Path) -> list[Path]:
    return list(out.glob(f"{STAGE}*"))


def _claimed(out: Path) -> set[str]:
    """The names of the files in `out` that are a model's, and not the user's."""
    names = {str(path.relative_to(out)) for pattern in FOUND_BY_NAME for path in out.glob(pattern)}
    # Read as plain JSON, since a damaged model, or one of another format, may be replaced too.
    with suppress(OSError, ValueError, LookupError, TypeError):
        names |= {str(name) for name in json.loads((out / MANIFEST).read_bytes())["files"]}
    for record in out.glob(f"{STAGE}*/{CLAIMED}"):
        with suppress(ValueError):
            names.update(json.loads(record.read_bytes()))
    return {name for name in names - {MANIFEST} if (out / name).parent.resolve().is_relative_to(out.resolve())}


def _drop(name: str, out: Path) -> None:
    """Remove a file, and the folders that this leaves empty."""
    if (out / name).is_file():
        (out / name).unlink()
    with suppress(OSError):
        for folder in Path(name).parents[:-1]:
            (out / folder).rmdir()


def _put(file: Path, target: Path) -> None:
    """Rename it, in a way that outlasts a power cut."""
    _flush(file)
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)
    file.unlink(missing_ok=True)  # a rename between two links to one file leaves both
    _flush(target.parent)


def _flush_all(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        _flush(path)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some network file systems cannot flush a folder
            raise
    finally:
        os.close(descriptor)
