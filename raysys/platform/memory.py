"""Keeping a process's resident memory near what it really holds, and its working blocks at hand."""

import ctypes
import gc
import resource
import sys

import pyarrow as pa

LIBC = ctypes.CDLL(None)
IS_GLIBC = hasattr(LIBC, "malloc_trim")
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings


def tune_heap() -> None:
    """Large blocks stay off the heap, where a small result behind one pins it and a long loop strands gigabytes.

    Smaller ones are kept for reuse. Otherwise the encoder spends a third of its time on page faults.
    """
    if IS_GLIBC:
        LIBC.mallopt(MMAP_THRESHOLD, 20 << 20)
        LIBC.mallopt(TRIM_THRESHOLD, 128 << 20)


def release_memory() -> None:
    """Give back what the last stage freed."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if IS_GLIBC:
        LIBC.malloc_trim(0)


def peak_memory() -> int:
    """The most bytes that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
