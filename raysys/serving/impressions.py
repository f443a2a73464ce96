"""Impressions on their way to the database. No list fails for them, or waits long."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from raysys.errors import UnavailableError
from raysys.live.impressions import Impression, add_impressions
from raysys.recommend.listing import Listing
from raysys.serving.calls import Store

WAIT_SECONDS = 0.1  # that a reply gives its impressions to reach the disk
ROWS_AT_ONCE = 1000
MAX_WAITING = 500_000


class ImpressionLog:
    def __init__(self, store: Store) -> None:
        self.store, self._rows = store, 0
        self._waiting: deque[tuple[str, str, str, Listing, float]] = deque()
        self._added, self._done = 0, 0  # lists
        self._progress = asyncio.Condition()
        self._writing: asyncio.Task[None] | None = None

    async def add(self, model: str, request_id: str, lists: Iterable[tuple[str, Listing]]) -> None:
        """`lists` are users' ids with what they are shown."""
        for user, listing in lists:
            if self._rows + len(listing.ids) > MAX_WAITING:
                self.store.metrics.lost_impressions.inc(len(listing.ids))
                continue
            self._waiting.append((model, request_id, user, listing, time.time()))
            self._rows, self._added = self._rows + len(listing.ids), self._added + 1
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write())
        await self.flush(WAIT_SECONDS)

    async def flush(self, seconds: float) -> None:
        """Wait, for at most that long, until what has been added is written."""
        added = self._added
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._progress:
                await self._progress.wait_for(lambda: self._done >= added)

    async def _write(self) -> None:
        while self._waiting:
            rows: list[Impression] = []
            lists = 0
            while self._waiting and len(rows) < ROWS_AT_ONCE:
                model, request_id, user, listing, at = self._waiting.popleft()
                ranked = enumerate(listing.ids, 1)
                rows += (Impression(model, request_id, user, it, rank, it in listing.cold, at) for rank, it in ranked)
                lists += 1
            try:
                await self.store.write(add_impressions, rows)
            except UnavailableError:
                self.store.metrics.lost_impressions.inc(len(rows))
            finally:
                self._rows, self._done = self._rows - len(rows), self._done + lists
                async with self._progress:
                    self._progress.notify_all()
