"""How training runs Ray Data."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset
from ray.util.annotations import RayDeprecationWarning

from raysys.errors import RaysysError


@contextmanager
def quietly() -> Iterator[None]:
    """Without Ray Data's bars, logs and notices, and with a task's own error raised as it was raised there."""
    context, logger = ray.data.DataContext.get_current(), logging.getLogger("ray.data")
    had_bars, level = context.enable_progress_bars, logger.level
    context.enable_progress_bars = False
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
            yield
    except ray.exceptions.RayTaskError as error:
        raise (_own_cause(error) or error) from None
    finally:
        context.enable_progress_bars = had_bars
        logger.setLevel(level)


def _own_cause(error: BaseException | None) -> RaysysError | None:
    """Ray wraps it in errors that also inherit from its class."""
    while error is not None:
        if isinstance(error, RaysysError) and not isinstance(error, ray.exceptions.RayError):
            return error
        error = getattr(error, "cause", None) or error.__cause__
    return None


def for_each(count: int, task: Callable[[int], Iterator[pa.Table]]) -> Dataset:
    """The rows that `task` yields for each number below `count`."""

    def run(numbers: Any) -> Iterator[pa.Table]:
        yield from task(int(numbers["id"][0]))

    return ray.data.range(count, override_num_blocks=count).map_batches(run, batch_size=1)  # type: ignore[arg-type]


def by_group(rows: Dataset, key: str, groups: int, function: Any) -> Dataset:
    """Call `function` on each group of rows. One group needs no shuffle."""
    if groups == 1:
        return rows.repartition(1).map_batches(function, batch_size=None, batch_format="pyarrow")
    return rows.groupby(key).map_groups(function, batch_format="pyarrow")
