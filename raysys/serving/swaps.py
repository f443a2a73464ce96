"""Changing the served model, and keeping the stored items placed under it."""

import asyncio
from contextlib import suppress

from raysys.errors import InputError, RaysysError, UnavailableError
from raysys.live import items
from raysys.live import state as states
from raysys.live.state import ModelRef, State
from raysys.model.folder import Manifest, open_model
from raysys.serving.copies import copy_of, discard, keep, reference
from raysys.serving.view import View
from raysys.serving.writes import Writer

ITEMS_AT_ONCE = 256


def check_shards(manifest: Manifest, shards: int) -> None:
    if 0 < manifest.users < shards:
        raise InputError(f"shards must be from 1 to the model's {manifest.users} users, got {shards}")


class ModelSwaps:
    def __init__(self, writer: Writer) -> None:
        self.writer, self.pipeline, self.store = writer, writer.pipeline, writer.store
        self.under_way = 0  # on this router
        self.proposed = asyncio.Event()  # a pulse, on which `keep_placed` need not wait for its next turn
        self._placed_up_to: dict[str, int] = {}

    async def until_serving(self, configured: str) -> None:
        """Returns once there is a model to answer with: the `configured` one, if that is on its way in."""
        while True:
            with suppress(UnavailableError):
                state = await self.pipeline.read_state()
                if state.active and not (state.incoming and state.incoming.name == configured):
                    await self.pipeline.served(View(state.active, state))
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
        self.under_way += 1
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
            self.under_way -= 1
            await self._sweep(model)

    async def _swap(self, model: ModelRef, state: State) -> State:
        saved = await asyncio.to_thread(keep, model, state.service)
        check_shards(saved.manifest, len(self.pipeline.shards))
        await self._prepare(View(model, state))
        await self.store.write(states.propose, model)
        self.proposed.set()
        self.proposed.clear()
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
        await asyncio.gather(*(deployment.prepare(view) for deployment in self.pipeline.deployments))

    async def keep_placed(self) -> None:
        """Place what is out of date. An incoming model takes over once nothing is."""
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
            is_full, checked = len(found) == ITEMS_AT_ONCE, min(since + items.CHECKED, state.version)
            self._placed_up_to[model.name] = found[-1][0].version if is_full else checked
            if not is_full and checked == state.version:
                return True
