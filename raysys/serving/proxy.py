"""Middleware for Serve's own HTTP proxy, which would answer 500 for a request that was on a router when it died."""

import json
from collections.abc import Iterator

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ANSWERED = b"x-raysys-model"  # a header of every reply that a router gives
ATTEMPTS = 3
MAX_REPLAYED_BYTES = 16 << 20
# Events without ids would count twice, and a second rollback would undo the first.
NOT_REPEATED = ("/v1/events", "/v1/model")


class Redispatch:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or "/v1/" not in scope["path"]:
            return await self.app(scope, receive, send)
        received: list[Message] = []
        size = 0
        for _ in range(1 if scope["path"].endswith(NOT_REPEATED) else ATTEMPTS):
            replay = iter(list(received))
            reply: list[Message] = []

            async def recorded(replay: Iterator[Message] = replay) -> Message:
                nonlocal size
                if message := next(replay, None):
                    return message
                message = await receive()
                size += len(message.get("body", b""))
                received.extend([message] * (size <= MAX_REPLAYED_BYTES))
                return message

            async def held(message: Message, reply: list[Message] = reply) -> None:
                reply.append(message)

            await self.app(dict(scope), recorded, held)
            whole = len(reply) > 1 and not reply[-1].get("more_body")
            if whole and (reply[0]["status"] != 500 or ANSWERED in dict(reply[0]["headers"])):
                break
            if size > MAX_REPLAYED_BYTES or any(message["type"] == "http.disconnect" for message in received):
                reply = _unavailable()
                break
        else:
            reply = _unavailable()
        for message in reply:
            await send(message)


def _unavailable() -> list[Message]:
    headers = [(b"content-type", b"application/json"), (b"retry-after", b"1")]
    return [
        {"type": "http.response.start", "status": 503, "headers": headers},
        {"type": "http.response.body", "body": json.dumps({"detail": "the router did not answer"}).encode()},
    ]


def middlewares() -> list[Middleware]:
    return [Middleware(Redispatch)]
