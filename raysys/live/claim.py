"""One service to an SQLite file. A second would switch the first to its own model."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from raysys.errors import InputError

PATIENCE_SECONDS = 3.0  # for the routers of a killed service to end


def _lock_of(file: Path) -> Path:
    return file.with_name(f"{file.name}-lock")


def share_claim(file: Path) -> IO[str]:
    """For a router. The claim lasts until what is returned is closed, or the process ends."""
    lock = _lock_of(file).open("a")
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


@contextmanager
def claimed(file: Path) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (lock := _take(_lock_of(file))):
        if time.monotonic() > deadline:
            raise InputError(
                f"{file}: another service is using this database; give this one its own with --database, "
                "or change that one's model with POST /v1/model"
            )
        time.sleep(0.1)
    with lock:
        try:
            yield
        finally:
            _lock_of(file).unlink(missing_ok=True)


def _take(path: Path) -> IO[str] | None:
    lock = path.open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock.fileno()), path.stat()):  # or a service that was ending has deleted it
            fcntl.flock(lock, fcntl.LOCK_SH)
            return lock
    except BlockingIOError, FileNotFoundError:
        pass
    lock.close()
    return None
