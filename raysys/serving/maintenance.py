"""The router's work in the background: deleting what is due, and finishing what a swap or a crash left."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from raysys.errors import UnavailableError
from raysys.live import events, items
from raysys.live.impressions import drop_old_impressions
from raysys.serving.arguments import Retention
from raysys.serving.copies import discard
from raysys.serving.swaps import ModelSwaps

PERIOD_SECONDS = 1.0
EXPIRED_AT_ONCE = 4096
IMPRESSIONS_AT_ONCE = 5000


class Maintenance:
    """It starts on the running event loop."""

    def __init__(self, swaps: ModelSwaps, retention: Retention) -> None:
        self.swaps, self.pipeline, self.store, self.retention = swaps, swaps.pipeline, swaps.store, retention
        self._erased_up_to = 0  # the version of the last removal of users of which nothing is left
        self._tasks = [asyncio.create_task(self._repeat(step)) for step in (swaps.keep_placed, self._delete_due)]

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except UnavailableError:
                pass
            except Exception:
                self.pipeline.metrics.errors.labels("maintenance").inc()
                logging.getLogger("ray.serve").exception("Maintenance failed, and will be tried again")
            with suppress(TimeoutError):
                await asyncio.wait_for(self.swaps.proposed.wait(), PERIOD_SECONDS)

    async def _delete_due(self) -> None:
        state = await self.pipeline.read_state()
        if state.removals > self._erased_up_to and await self.store.write(events.finish_removals, self._erased_up_to):
            self._erased_up_to = state.removals
        is_spare = state.previous not in state.serving and not self.swaps.under_way
        if state.previous and is_spare and time.time() > self.retention.rollback_until(state):
            await asyncio.to_thread(discard, state.previous, state.service)
        await self.store.write(items.remove_expired, EXPIRED_AT_ONCE)
        await self._drop_old_impressions()

    async def _drop_old_impressions(self) -> None:
        """In steps, between which other writes have their turn."""
        while True:
            dropped = await self.store.write(drop_old_impressions, self.retention.impressions, IMPRESSIONS_AT_ONCE)
            if dropped < IMPRESSIONS_AT_ONCE:
                return
            await asyncio.sleep(0.05)
