"""Middleware for Serve's own HTTP proxy, which would answer 500 for a request that was on a router when it died."""

import json
from contextlib import ExitStack, suppress

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raysys.serving.limits import LARGE_BODIES_BYTES, Load, read_body, replaying

ANSWERED = b"x-raysys-model"  # a header of every reply that a router gives
ATTEMPTS = 3
# Events without ids would count twice, and a second rollback would undo the first.
NOT_REPEATED = ("/v1/events", "/v1/model")


class Redispatch:
    def __init__(self, app: ASGIApp) -> None:
        self.app, self.large_bodies = app, Load(LARGE_BODIES_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or "/v1/" not in scope["path"]:
            return await self.app(scope, receive, send)
        with suppress(ClientDisconnect), ExitStack() as held:
            try:
                # A request takes no place on a router until all of it is here.
                reply = await self._dispatch(scope, await read_body(receive, self.large_bodies, held), receive)
            except HTTPException as error:
                reply = _refusal(error)
            for message in reply:
                await send(message)

    async def _dispatch(self, scope: Scope, body: bytes, receive: Receive) -> list[Message]:
        reply: list[Message] = []
        gone = False

        async def leaving() -> Message:
            nonlocal gone
            message = await receive()
            gone = message["type"] == "http.disconnect"
            return message

        async def hold(message: Message) -> None:
            reply.append(message)

        for _ in range(1 if scope["path"].endswith(NOT_REPEATED) else ATTEMPTS):
            reply.clear()
            await self.app(dict(scope), replaying(body, leaving), hold)
            whole = len(reply) > 1 and not reply[-1].get("more_body")
            if whole and (reply[0]["status"] != 500 or ANSWERED in dict(reply[0]["headers"])):
                return reply
            if gone:
                raise ClientDisconnect
        raise HTTPException(503, "the router did not answer")


def _refusal(error: HTTPException) -> list[Message]:
    headers = {"content-type": "application/json", **(error.headers or {})}
    headers |= {"retry-after": "1"} if error.status_code in (429, 503) else {}
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    return [
        {"type": "http.response.start", "status": error.status_code, "headers": encoded},
        {"type": "http.response.body", "body": json.dumps({"detail": error.detail}).encode()},
    ]


def middlewares() -> list[Middleware]:
    return [Middleware(Redispatch)]
