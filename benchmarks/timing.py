"""The one way in which the benchmarks time a call."""

import statistics
import time
from collections.abc import Callable


def milliseconds(call: Callable[[], object], repeats: int) -> float:
    """The median, after one call to warm up."""
    call()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
