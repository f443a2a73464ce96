"""Independent pieces of work side by side, each on threads of its own.

PyTorch's threads meet after every operation, so all of them wait whenever one loses its core to another process.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

MAX_LANES = 8  # more would queue for Python's lock


def lanes() -> int:
    return min(torch.get_num_threads(), MAX_LANES)


def side_by_side(work: Callable[[T], R], pieces: Sequence[T]) -> Iterator[R]:
    """The results in order. Pieces too few for the lanes take all the threads in turn."""
    if not 1 < lanes() <= len(pieces):
        return map(work, pieces)
    return _pool(lanes(), torch.get_num_threads(), os.getpid()).map(work, pieces)


@cache
def _pool(count: int, threads: int, process: int) -> ThreadPoolExecutor:
    pool, started = ThreadPoolExecutor(count, "lane"), Barrier(count)

    def narrow(lane: int) -> None:
        torch.get_num_threads()  # a thread's first call resets its number
        torch.set_num_threads((threads + lane) // count)
        started.wait()

    list(pool.map(narrow, range(count)))
    torch.set_num_threads(threads)  # or threads that start later would inherit a lane's number
    return pool
