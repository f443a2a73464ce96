"""The router's writes. Each is in the database, and then on the replicas, before it is acknowledged."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

from raysys.data.actions import type_weights
from raysys.data.columns import plain
from raysys.errors import InputError, UnavailableError
from raysys.live import events, items
from raysys.live.items import Found, Item, Placement
from raysys.live.state import ModelRef
from raysys.serving import schemas
from raysys.serving.calls import DeploymentClient
from raysys.serving.ids import check_item_ids, check_user_ids
from raysys.serving.placing import place
from raysys.serving.posts import Posted, after_posts
from raysys.serving.router import Pipeline
from raysys.serving.view import View

CONFLICTS = 8
SPREAD_SECONDS = 5.0
ERASURE_SECONDS = 300.0


class Writer:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.store = pipeline, pipeline.store

    async def put_items(self, posts: Sequence[schemas.LiveItem]) -> tuple[View, Posted]:
        ids = list({item.id for item in posts})
        rows: dict[tuple[ModelRef, str | None], bytes] = {}
        for _ in range(CONFLICTS):
            state = await self.pipeline.read_state()
            views = [View(model, state) for model in state.serving]
            await check_item_ids(self.pipeline, views[0], [item.id for item in posts], "items.{}.id")
            stored = [await self.store.read(items.by_id, view.model.name, ids) for view in views]
            before = {item: Item(item) for item in ids} | {item.id: item for item, _ in stored[0]}
            posted = await asyncio.to_thread(after_posts, posts, before, await self.pipeline.served(views[0]))
            if not posted.rows:
                break
            placed = {}
            for view, found in zip(views, stored, strict=True):
                # A text is placed once, however often its item's attributes change or the write is tried.
                rows |= {(view.model, item.text): own.placed for item, own in found if own.placed}
                wanted = [(item, Placement(rows.get((view.model, item.text)))) for item in posted.rows]
                placed[view.model] = await place(self.pipeline, view, wanted)
                rows |= {(view.model, item.text): own.placed for item, own in placed[view.model] if own.placed}
            if await self.store.write(items.put, [before[item.id] for item in posted.rows], placed):
                break
        else:
            raise UnavailableError("other requests kept changing these items")
        return await self._spread([self.pipeline.ranker]), posted

    async def remove_items(self, ids: Sequence[str]) -> View:
        await check_item_ids(self.pipeline, await self.pipeline.view(), ids, "ids.{}")
        await self.store.write(items.remove, ids)
        return await self._spread([self.pipeline.ranker])

    async def add_events(self, posted: Sequence[schemas.Event]) -> tuple[View, int]:
        view = await self.pipeline.view()
        await check_item_ids(self.pipeline, view, [event.item_id for event in posted], "events.{}.item_id")
        await check_user_ids(self.pipeline, view, [event.user_id for event in posted], "events.{}.user_id")
        served, now = await self.pipeline.served(view), time.time()
        weights = type_weights(served.manifest.settings.data.types)
        rows = []
        for number, event in enumerate(posted):
            kind = None if event.type is None else plain(event.type)
            if kind is not None and kind not in weights:
                raise InputError(f"events.{number}.type: unknown; use one of {', '.join(weights)}")
            key, at = event.event_id or uuid.uuid4().hex, now if event.timestamp is None else event.timestamp
            weight = 1.0 if kind is None else weights[kind]
            rows.append(events.Event(key, event.user_id, event.item_id, kind, weight, float(at), event.value))  # type: ignore[arg-type]
        added = await self.store.write(events.add_events, rows)
        cold = [item for item in events.items_told_of(rows) if not served.items.is_warm(item)]
        # The events are stored, so a failure from here on must not invite a retry. Maintenance finishes the move.
        with suppress(UnavailableError):
            if added and cold:
                await self.move(view, await self.store.read(items.by_id, view.model.name, cold))
            if added:
                await self._spread([self.pipeline.ranker])
        return view, added

    async def remove_users(self, ids: Sequence[str]) -> View:
        await check_user_ids(self.pipeline, await self.pipeline.view(), ids, "ids.{}")
        await self.store.write(events.remove_users, ids, seconds=ERASURE_SECONDS)
        return await self._spread([*self.pipeline.shards, self.pipeline.ranker])

    async def move(self, view: View, found: Found) -> None:
        """Bring stored items' placements up to date."""
        found = [(item, placement) for item, placement in found if not item.removed]
        await self.store.write(items.refresh, view.model.name, await place(self.pipeline, view, found))

    async def _spread(self, deployments: Sequence[DeploymentClient]) -> View:
        """A replica that misses this is told by the next view. This keeps it right even if the database then dies."""
        state = await self.pipeline.read_state()
        view = View(state.serving[0], state)
        with suppress(TimeoutError):
            await asyncio.gather(*(it.everywhere("prepare", view, seconds=SPREAD_SECONDS) for it in deployments))
        return view
