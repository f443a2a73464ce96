"""The router's work in the background: changing models, expiring items, and finishing what a crash interrupted."""

import asyncio
import logging
from contextlib import suppress

from raysys.errors import InputError, RaysysError, UnavailableError
from raysys.live import items
from raysys.live import state as states
from raysys.live.state import ModelRef, State
from raysys.serving.pins import open_served, pin, reference, unpin
from raysys.serving.view import View
from raysys.serving.writes import Writer
from raysys.store.folder import Manifest, open_model

PERIOD_SECONDS = 1.0
ITEMS_AT_ONCE = 64  # few enough that requests are not held up for long behind them
EXPIRED_AT_ONCE = 4096


def check_shards(manifest: Manifest, shards: int) -> None:
    if shards > manifest.users:
        raise InputError(f"shards must be from 1 to the model's {manifest.users} users, got {shards}")


class Upkeep:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.pipeline, self.store = writer, writer.pipeline, writer.store
        self._placed_up_to: dict[str, int] = {}
        self._wake = asyncio.Event()

    async def start(self, configured: str) -> None:
        """Returns once there is a model to answer with: the `configured` one, if that is on its way in."""
        self._task = asyncio.create_task(self._run())
        while True:
            with suppress(UnavailableError):
                state = await self.pipeline.read_state()
                if state.active and not (state.incoming and state.incoming.name == configured):
                    await self.pipeline.trained(View(state.active, state))
                    return
                if not state.serving:
                    raise RaysysError("the model could not be loaded")
            await asyncio.sleep(0.1)

    async def swap(self, place: str | None) -> State:
        """Serve the model at `place`, or with None the previous one. Nothing changes unless every replica loads it."""
        state = await self.pipeline.read_state()
        if place is not None:
            model = reference(await asyncio.to_thread(open_model, place))
        elif state.previous:
            model = state.previous
        else:
            raise InputError("rollback: there is no earlier model")
        try:
            await asyncio.to_thread(pin, model, state.service)
            check_shards(
                (await asyncio.to_thread(open_served, model, state.service)).manifest, len(self.pipeline.shards)
            )
            await self._prepare(View(model, state))
        except RaysysError:
            if model not in (*state.serving, state.previous):
                unpin(model, state.service)
            raise
        await self.store.write(states.propose, model)
        self._wake.set()
        while (state := await self.pipeline.refresh()).incoming == model:
            await asyncio.sleep(0.05)
        if state.active != model:
            raise UnavailableError(
                f"the model {model.name} did not take over; another swap came after it, or it failed"
            )
        return state

    async def _prepare(self, view: View) -> None:
        await asyncio.gather(*(part.prepare(view) for part in self.pipeline.parts))

    async def _run(self) -> None:
        while True:
            try:
                await self._round()
            except UnavailableError:
                pass
            except Exception:
                self.pipeline.metrics.errors.labels("upkeep").inc()
                logging.getLogger("ray.serve").exception("Upkeep failed, and will be tried again")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), PERIOD_SECONDS)
            self._wake.clear()

    async def _round(self) -> None:
        await self.store.write(items.remove_expired, EXPIRED_AT_ONCE)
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
        except InputError:
            accepted = False
        if spare := await self.store.write(lambda database: states.conclude(database, model, accepted=accepted)):
            unpin(spare, state.service)
        self._placed_up_to.clear()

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
