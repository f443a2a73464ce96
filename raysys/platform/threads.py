"""Independent pieces of work side by side, each on threads of its own.

PyTorch's threads meet after every operation, so all of them wait whenever one loses its core to another process.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch

MAX_POOL_SIZE = 8  # more would queue for Python's lock


def pool_size() -> int:
    return min(torch.get_num_threads(), MAX_POOL_SIZE)


def side_by_side[T, R](work: Callable[[T], R], pieces: Sequence[T]) -> Iterator[R]:
    """The results in order. Pieces too few for the pool take all the threads in turn."""
    if not 1 < pool_size() <= len(pieces):
        return map(work, pieces)
    return _pool(pool_size(), torch.get_num_threads(), os.getpid()).map(work, pieces)


@cache
def _pool(size: int, threads: int, process: int) -> ThreadPoolExecutor:
    """Its members share out PyTorch's `threads`. A forked `process` needs a pool of its own."""
    pool, started = ThreadPoolExecutor(size, "compute"), Barrier(size)

    def take_share(member: int) -> None:
        torch.get_num_threads()  # a thread's first call resets its number
        torch.set_num_threads((threads + member) // size)
        started.wait()

    list(pool.map(take_share, range(size)))
    torch.set_num_threads(threads)  # or threads that start later would inherit a member's number
    return pool
