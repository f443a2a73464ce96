"""The router's work in the background: changing models, deleting what is due, and finishing what a crash left."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from raysys.errors import InputError, RaysysError, UnavailableError
from raysys.live import events, items
from raysys.live import state as states
from raysys.live.impressions import drop_old_impressions
from raysys.live.state import ModelRef, State
from raysys.serving.arguments import Retention
from raysys.serving.copies import copy_of, discard, keep, reference
from raysys.serving.view import View
from raysys.serving.writes import Writer
from raysys.store.folder import Manifest, open_model

PERIOD_SECONDS = 1.0
ITEMS_AT_ONCE = 256
EXPIRED_AT_ONCE = 4096
IMPRESSIONS_AT_ONCE = 5000


def check_shards(manifest: Manifest, shards: int) -> None:
    if shards > manifest.users:
        raise InputError(f"shards must be from 1 to the model's {manifest.users} users, got {shards}")


class Upkeep:
    def __init__(self, writer: Writer, retention: Retention) -> None:
        self.writer, self.pipeline, self.store = writer, writer.pipeline, writer.store
        self.retention = retention
        self._erased_up_to = 0  # the version of the last removal of users of which nothing is left
        self._swaps = 0  # under way on this router
        self._placed_up_to: dict[str, int] = {}
        self._wake = asyncio.Event()

    async def start(self, configured: str) -> None:
        """Returns once there is a model to answer with: the `configured` one, if that is on its way in."""
        self._tasks = [asyncio.create_task(self._repeat(step)) for step in (self._keep_placed, self._delete_due)]
        while True:
            with suppress(UnavailableError):
                state = await self.pipeline.read_state()
                if state.active and not (state.incoming and state.incoming.name == configured):
                    await self.pipeline.trained(View(state.active, state))
                    return
                if not state.serving:
                    raise RaysysError("the model could not be loaded")
            await asyncio.sleep(0.1)

    async def swap(self, place: str | None, seconds: float) -> State:
        """Serve the model at `place`, or with None the previous one. Nothing changes unless every replica loads it."""
        state = await self.pipeline.read_state()
        if place is not None:
            model = reference(await asyncio.to_thread(open_model, place))
        elif state.previous:
            model = state.previous
        else:
            raise InputError("rollback: there is no earlier model")
        self._swaps += 1
        try:
            async with asyncio.timeout(seconds):
                return await self._swap(model, state)
        except TimeoutError:
            await self._conclude(model, accepted=False)
            if (state := await self.pipeline.read_state()).active == model:
                return state
            raise UnavailableError(
                f"the model {model.name} had not taken over after {seconds:g} s, so it was called off"
            ) from None
        finally:
            self._swaps -= 1
            await self._sweep(model)

    async def _swap(self, model: ModelRef, state: State) -> State:
        saved = await asyncio.to_thread(keep, model, state.service)
        check_shards(saved.manifest, len(self.pipeline.shards))
        await self._prepare(View(model, state))
        await self.store.write(states.propose, model)
        self._wake.set()
        self._wake.clear()
        while (state := await self.pipeline.refresh()).incoming == model:
            await asyncio.sleep(0.05)
        if state.active != model:
            raise UnavailableError(
                f"the model {model.name} did not take over; another swap came after it, or it failed"
            )
        return state

    async def _sweep(self, model: ModelRef) -> None:
        """Delete the copy of a model that did not take over."""
        state = await self.pipeline.refresh()
        if copy_of(model, state.service) not in [copy_of(it, state.service) for it in state.models]:
            await asyncio.to_thread(discard, model, state.service)

    async def drop_previous(self) -> State:
        if spare := await self.store.write(states.drop_previous):
            await asyncio.to_thread(discard, spare, self.pipeline.state.service)
        return await self.pipeline.read_state()

    async def _conclude(self, model: ModelRef, *, accepted: bool) -> None:
        if spare := await self.store.write(lambda database: states.conclude(database, model, accepted=accepted)):
            await asyncio.to_thread(discard, spare, self.pipeline.state.service)
        self._placed_up_to.clear()

    async def _prepare(self, view: View) -> None:
        await asyncio.gather(*(part.prepare(view) for part in self.pipeline.parts))

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except UnavailableError:
                pass
            except Exception:
                self.pipeline.metrics.errors.labels("upkeep").inc()
                logging.getLogger("ray.serve").exception("Upkeep failed, and will be tried again")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), PERIOD_SECONDS)

    async def _delete_due(self) -> None:
        state = await self.pipeline.read_state()
        if state.removals > self._erased_up_to and await self.store.write(events.finish_removals, self._erased_up_to):
            self._erased_up_to = state.removals
        is_spare = state.previous and state.previous not in state.serving and not self._swaps
        if state.previous and is_spare and time.time() > self.retention.rollback_until(state):
            await asyncio.to_thread(discard, state.previous, state.service)
        await self.store.write(items.remove_expired, EXPIRED_AT_ONCE)
        while (
            await self.store.write(drop_old_impressions, self.retention.impressions, IMPRESSIONS_AT_ONCE)
            == IMPRESSIONS_AT_ONCE
        ):
            await asyncio.sleep(0.05)

    async def _keep_placed(self) -> None:
        state = await self.pipeline.read_state()
        if not state.incoming:
            if state.active:
                await self._catch_up(state.active)
            return
        model, accepted = state.incoming, True
        try:
            if not await self._catch_up(model):
                return
            await self._prepare(View(model, await self.pipeline.read_state()))
        except UnavailableError:
            raise
        except RaysysError:  # it would only happen again
            accepted = False
        await self._conclude(model, accepted=accepted)

    async def _catch_up(self, model: ModelRef) -> bool:
        """Place whatever is out of date for the model. False if another router is at it."""
        while True:
            state, since = await self.pipeline.read_state(), self._placed_up_to.get(model.name, 0)
            found = await self.store.read(items.out_of_date, model.name, since, ITEMS_AT_ONCE)
            if found:
                if model not in state.serving or not await self.store.write(states.lease, self.pipeline.id):
                    return False
                await self.writer.move(View(model, state), found)
            self._placed_up_to[model.name] = found[-1][0].version if len(found) == ITEMS_AT_ONCE else state.version
            if len(found) < ITEMS_AT_ONCE:
                return True
