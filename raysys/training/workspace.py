"""The folder in which a run works. It lies beside the model, and outlives the run only if that can resume."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from raysys.errors import InputError
from raysys.store.locations import Location, file_sizes, remove, write_whole

IDENTITY = "run.json"
LOCK = "lock"
PAIRS = "pairs"


@contextmanager
def work_folder(out: Location, resume: bool) -> Iterator[Location]:
    work = out.with_name(f"{out.name}.partial")
    if resume and not (work / IDENTITY).exists():
        raise InputError(f"nothing to resume: {work} holds no interrupted run")
    if not (work / LOCK).exists():
        if work.exists():
            raise InputError(f"{work}: it is in the way of this run's work folder; move it or choose another --out")
        write_whole(work / LOCK, b"")
    try:
        # Object stores have no locks.
        with FileLock(work / LOCK, timeout=0) if isinstance(work, Path) else nullcontext():
            for name in {PAIRS} if resume else {name.partition("/")[0] for name in file_sizes(work)} - {LOCK}:
                remove(work / name)
            try:
                yield work
                (work / IDENTITY).unlink()
            finally:
                if not (work / IDENTITY).exists():
                    remove(work)
    except Timeout:
        raise InputError(f"another run is training {out}") from None


def check_identity(work: Location, identity: dict[str, Any]) -> None:
    """Checkpoints are of use only to a run with the same data and settings."""
    if (work / IDENTITY).exists():
        before = json.loads((work / IDENTITY).read_bytes())
        if changed := [name for name in identity if identity[name] != before.get(name)]:
            raise InputError(f"cannot resume: the interrupted run differs in {', '.join(changed)}; drop --resume")
    write_whole(work / IDENTITY, json.dumps(identity).encode())
