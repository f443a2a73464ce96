"""The running process: its cores, and settings that change for the length of a `with` block."""

import atexit
import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

ALLOCATIONS_A_COLLECTION = 200_000


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def rare_collections(*, ends_process: bool = False) -> Iterator[None]:
    """At Python's usual rate, looking for garbage takes a quarter of the time that large libraries need to load.

    If the block `ends_process`, the search at exit is skipped too. It would take up to a second.
    """
    if ends_process:
        atexit.register(gc.freeze)
    before = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_A_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def cores() -> int:
    """The cores that this process may use, within any container limit."""
    from joblib import cpu_count

    return cpu_count()
