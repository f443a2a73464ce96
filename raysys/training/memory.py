"""Keeping a worker's resident memory near what it really holds."""

import ctypes
import gc

import pyarrow as pa

LIBC = ctypes.CDLL(None)
IS_GLIBC = hasattr(LIBC, "malloc_trim")
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings


def keep_large_blocks_off_the_heap() -> None:
    """There, a small result that lands behind a freed block pins it, and a long loop strands gigabytes."""
    if IS_GLIBC:
        LIBC.mallopt(MMAP_THRESHOLD, 20 << 20)
        LIBC.mallopt(TRIM_THRESHOLD, 128 << 20)


def release_memory() -> None:
    """Give back what the last stage freed."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    if IS_GLIBC:
        LIBC.malloc_trim(0)
