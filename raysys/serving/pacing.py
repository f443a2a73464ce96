"""Large requests go to the replicas in pieces, and take turns. A small one waits behind one piece at most."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from raysys.serving.limits import Load

SMALL = 200.0  # the cost of about eight titles or lists
PIECE_SECONDS = 0.2
GROWTH = 4.0  # the most by which a piece outgrows the one before
MAX_ROWS = 1024  # items or users in the large requests on one router


def text_cost(text: str, max_tokens: int) -> float:
    """Costs are rough, in tokens that an encoder reads. Only their ratios matter, since pieces are timed."""
    return 8 + min(len(text.encode()) / 4, max_tokens) + len(text) / 500


def list_cost(k: int) -> float:
    return 4 + k / 32


def is_small(costs: Sequence[float]) -> bool:
    return len(costs) <= 1 or sum(costs) <= SMALL


class Pacer:
    def __init__(self, at_once: int) -> None:
        self.turn, self._rows = asyncio.Semaphore(at_once), Load(MAX_ROWS)
        self._budgets: dict[str, float] = {}  # the cost that has lately fitted in a piece, by the name of the work

    @contextmanager
    def admitted(self, costs: Sequence[float]) -> Iterator[None]:
        """A large request is refused while others fill the router. A small one is not."""
        with self._rows.of(0 if is_small(costs) else len(costs)):
            yield

    async def map[T](self, work: Callable[[slice], Awaitable[list[T]]], costs: Sequence[float]) -> list[T]:
        """The results of `work` on consecutive pieces of some entries, given the cost of each entry."""
        if is_small(costs):
            return await work(slice(0, len(costs)))
        spent, results, start = np.cumsum([0, *costs]), [], 0
        # With a margin, since this request may be slower for its cost than the last.
        budget = max(SMALL, self._budgets.get(work.__name__, 0) / 2)
        overhead = 0.0  # what even the least piece takes, as when it waits behind others, is no cause to keep it small
        while start < len(costs):
            stop = max(start + 1, int(spent.searchsorted(spent[start] + budget, "right")) - 1)
            async with self.turn:
                began = time.perf_counter()
                results += await work(slice(start, stop))
                seconds = time.perf_counter() - began
            overhead = seconds if budget == SMALL else overhead
            fitting = (spent[stop] - spent[start]) * (PIECE_SECONDS + overhead) / seconds
            start, budget = stop, max(SMALL, min(fitting, GROWTH * budget))
            self._budgets[work.__name__] = budget
        return results
