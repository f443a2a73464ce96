"""The router's writes. Each is in the database, and then on the replicas, before it is acknowledged."""

import asyncio
import json
import math
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from raysys.config import TYPE_WEIGHTS
from raysys.data.columns import plain
from raysys.data.pairs import damp
from raysys.errors import InputError, UnavailableError
from raysys.live import events, items
from raysys.live.items import Found, Item, Placement
from raysys.live.state import ModelRef
from raysys.serving import schemas
from raysys.serving.calls import Part
from raysys.serving.router import Pipeline, Trained
from raysys.serving.view import View

CONFLICTS = 8
SPREAD_SECONDS = 5.0


class Writer:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.store = pipeline, pipeline.store

    async def put_items(self, posted: Sequence[schemas.LiveItem]) -> View:
        ids = list({item.id for item in posted})
        rows: dict[tuple[ModelRef, str | None], bytes] = {}
        for _ in range(CONFLICTS):
            state = await self.pipeline.read_state()
            views = [View(model, state) for model in state.serving]
            stored = [await self.store.read(items.by_id, view.model.name, ids) for view in views]
            before = {item: Item(item) for item in ids} | {item.id: item for item, _ in stored[0]}
            after, trained = dict(before), await self.pipeline.trained(views[0])
            for place, item in enumerate(posted):
                after[item.id] = _updated(after[item.id], item, trained, place)
            if not (changed := [item for item in after.values() if item.content != before[item.id].content]):
                break
            placed = {}
            for view, found in zip(views, stored, strict=True):
                # A text is placed once, however often its item's attributes change or the write is tried.
                rows |= {(view.model, item.text): own.placed for item, own in found if own.placed}
                placed[view.model] = await self.place(
                    view, [(item, Placement(rows.get((view.model, item.text)))) for item in changed]
                )
                rows |= {(view.model, item.text): own.placed for item, own in placed[view.model] if own.placed}
            if await self.store.write(items.put, [before[item.id] for item in changed], placed):
                break
        else:
            raise UnavailableError("other requests kept changing these items")
        return await self._spread([self.pipeline.ranker])

    async def remove_items(self, ids: Sequence[str]) -> View:
        await self.store.write(items.remove, ids)
        return await self._spread([self.pipeline.ranker])

    async def add_events(self, posted: Sequence[schemas.Event]) -> tuple[View, int]:
        view = await self.pipeline.view()
        trained, now = await self.pipeline.trained(view), time.time()
        weights = TYPE_WEIGHTS | {plain(name): it for name, it in trained.manifest.settings.data.types.items()}
        rows = []
        for place, event in enumerate(posted):
            kind = None if event.type is None else plain(event.type)
            if kind is not None and kind not in weights:
                raise InputError(f"events.{place}.type: unknown; use one of {', '.join(weights)}")
            key, at = event.event_id or uuid.uuid4().hex, now if event.timestamp is None else event.timestamp
            weight = 1.0 if kind is None else weights[kind]
            rows.append(events.Event(key, event.user_id, event.item_id, kind, weight, float(at), event.value))  # type: ignore[arg-type]
        added = await self.store.write(events.add_events, rows)
        cold = list({row.item_id for row in rows if row.weight and not trained.is_warm.get(row.item_id)})
        # The events are stored, so a failure from here on must not invite a retry. The upkeep finishes the move.
        with suppress(UnavailableError):
            if added and cold:
                await self.move(view, await self.store.read(items.by_id, view.model.name, cold))
                await self._spread([self.pipeline.ranker])
        return view, added

    async def remove_users(self, ids: Sequence[str]) -> View:
        await self.store.write(events.remove_users, ids)
        return await self._spread(self.pipeline.shards)

    async def move(self, view: View, found: Found) -> None:
        """Bring stored items' placements up to date."""
        found = [(item, placement) for item, placement in found if not item.removed]
        await self.store.write(items.refresh, view.model.name, await self.place(view, found))

    async def place(self, view: View, found: Found) -> Found:
        """A warm item stays as trained. A cold one is placed by its text, unless it has been, and by its likes."""
        is_warm = (await self.pipeline.trained(view)).is_warm
        found = [(item, Placement() if is_warm.get(item.id) else own) for item, own in found]
        wanted = [
            (item, own)
            for item, own in found
            if (item.posted if is_warm.get(item.id) else item.text or item.id in is_warm)
        ]
        if not wanted:
            return found
        cold = {place: it for place, it in enumerate(wanted) if not is_warm.get(it[0].id)}
        new = {place: item.text for place, (item, own) in cold.items() if item.text and not own.placed}
        searched = await self.pipeline.simulate(view, list(new.values())) if new else None
        fans = await self._fans(view, {place: item.id for place, (item, _) in cold.items() if item.revision})
        placements = await self.pipeline.ranker.call("place", view, wanted, new, searched, fans)
        made = {item.id: own for (item, _), own in zip(wanted, placements, strict=True)}
        return [(item, made.get(item.id, own)) for item, own in found]

    async def _fans(self, view: View, liked: dict[int, str]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The embeddings and weights of the likers whom the model knows."""
        likers = await self.store.read(events.fans, list(liked.values())) if liked else []
        if not (ids := list({user for users in likers for user in users})):
            return {}
        table = np.sum(await self.pipeline.every_shard("embeddings", view, ids), 0)
        known, found = {user: row for user, row in zip(ids, table, strict=True) if row.any()}, {}
        for place, users in zip(liked, likers, strict=True):
            if own := [user for user in users if user in known]:
                found[place] = np.stack([known[it] for it in own]), damp(np.array([users[it] for it in own]))
        return found

    async def _spread(self, parts: Sequence[Part]) -> View:
        """A replica that misses this is told by the next view. This keeps it right even if the database then dies."""
        state = await self.pipeline.read_state()
        view = View(state.serving[0], state)
        with suppress(TimeoutError):
            await asyncio.gather(*(part.everywhere("prepare", view, seconds=SPREAD_SECONDS) for part in parts))
        return view


def _updated(stored: Item, posted: schemas.LiveItem, trained: Trained, place: int) -> Item:
    """What a post leaves out stays as it was, except that an expiry which has passed is lifted."""
    columns = trained.manifest.settings.data.text_columns or []
    text = posted.text_from(columns) if posted.has_text(columns) else stored.text
    if text == "" or (text is None and posted.id not in trained.is_warm):
        raise InputError(f"items.{place}: no text; give text or {', '.join(columns)}")
    kept = json.loads(stored.attributes or "{}") if posted.attributes is None else {}
    attributes = json.dumps(kept | (posted.model_extra or {}) | (posted.attributes or {}))
    expires = stored.expires_at if not stored.removed and (stored.expires_at or 0) > time.time() else None
    if "expires_at" in posted.model_fields_set:
        expires = math.inf if posted.expires_at is None else float(posted.expires_at)  # type: ignore[arg-type]
    text = text and text.replace("\0", " ")  # which PostgreSQL cannot store
    return stored._replace(text=text, attributes=attributes, expires_at=expires, posted=True, removed=False)
