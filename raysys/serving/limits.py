"""Limits on what is under way, and the reading of a body within them."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

MAX_BODY_BYTES = 8 << 20
SMALL_BODY_BYTES = 64 << 10
LARGE_BODIES_BYTES = 96 << 20  # of all the larger ones that a process holds at once
SILENCE_SECONDS = 10.0  # in the middle of a body
BODY_SECONDS = 60.0


class Load:
    """Work beyond a limit is refused at once, since a queue would only make every request late."""

    def __init__(self, limit: int) -> None:
        self.limit, self.taken = limit, 0

    @contextmanager
    def of(self, amount: int) -> Iterator[None]:
        if self.taken + amount > self.limit:
            raise HTTPException(429, "the service is busy; try again shortly")
        self.taken += amount
        try:
            yield
        finally:
            self.taken -= amount


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES} bytes")


async def read_body(receive: Receive, room: Load, held: ExitStack) -> bytes:
    """The whole body. What it has beyond a small one takes `room` as it comes, until `held` closes."""
    body, counted, clock = bytearray(), SMALL_BODY_BYTES, asyncio.get_running_loop().time
    deadline = clock() + BODY_SECONDS
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, clock() + SILENCE_SECONDS)):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, "the body did not arrive in time", {"connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        check_size(len(body))
        while counted < len(body):
            held.enter_context(room.of(SMALL_BODY_BYTES))
            counted += SMALL_BODY_BYTES
        if not message.get("more_body"):
            return bytes(body)


def replaying(body: bytes, then: Receive) -> Receive:
    """For an application that expects to receive the body itself."""
    waiting = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return waiting.pop() if waiting else await then()

    return receive
