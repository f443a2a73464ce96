"""The folder in which a run works. It lies beside the model, and outlives the run only if that can resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from raysys.errors import InputError
from raysys.platform.locations import Location, file_sizes, remove, write_whole

IDENTITY = "run.json"
LOCK = "lock"
PAIRS = "pairs"


@contextmanager
def work_folder(out: Location, resume: bool) -> Iterator[Location]:
    work = out.with_name(f"{out.name}.partial")
    if resume and not (work / IDENTITY).exists():
        raise InputError(f"nothing to resume: {work} holds no interrupted run")
    if not (work / LOCK).exists():
        # On NFS, an earlier run may have had to leave its folders behind, with nothing in them.
        if work.is_file() or file_sizes(work):
            raise InputError(f"{work}: it is in the way of this run's work folder; move it or choose another --out")
        write_whole(work / LOCK, b"")
    with _locked(work, out):
        if resume:
            remove(work / PAIRS)
        else:
            _clear(work)
        try:
            yield work
            (work / IDENTITY).unlink()
        finally:
            if not (work / IDENTITY).exists():
                # The lock goes last, since it marks whatever a crash leaves here as a run's own.
                _clear(work)
                remove(work)


def _clear(work: Location) -> None:
    for name in {name.partition("/")[0] for name in file_sizes(work)} - {LOCK}:
        remove(work / name)


@contextmanager
def _locked(work: Location, out: Location) -> Iterator[None]:
    if not isinstance(work, Path):
        yield  # object stores have no locks
        return
    try:
        held = FileLock(work / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another run is training {out}") from None
    try:
        with held:
            yield
    finally:
        # NFS keeps a deleted lock, and so its folder, until the lock is closed.
        with suppress(OSError):
            work.rmdir()


def check_identity(work: Location, identity: dict[str, Any]) -> None:
    """Checkpoints are of use only to a run with the same data and settings."""
    if (work / IDENTITY).exists():
        before = json.loads((work / IDENTITY).read_bytes())
        if changed := [name for name in identity if identity[name] != before.get(name)]:
            raise InputError(f"cannot resume: the interrupted run differs in {', '.join(changed)}; drop --resume")
    write_whole(work / IDENTITY, json.dumps(identity).encode())
