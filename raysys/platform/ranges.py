"""Dividing rows among owners, and into batches."""

from collections.abc import Iterator


def share(total: int, rank: int, size: int) -> range:
    """The contiguous rows, out of `total`, that fall to one of `size` owners."""
    return range(total * rank // size, total * (rank + 1) // size)


def slices(total: int, size: int) -> Iterator[slice]:
    """Consecutive batches of at most `size` rows."""
    return (slice(start, min(start + size, total)) for start in range(0, total, size))
