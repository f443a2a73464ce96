"""What every request passes before its route: keys, the arrival of its body, and the load on this router."""

import asyncio
import re
import time
import uuid
from collections.abc import Awaitable
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raysys.serving.keys import Keys, is_loopback
from raysys.serving.limits import LARGE_BODIES_BYTES, SMALL_BODY_BYTES, Load, check_size, read_body, replaying
from raysys.serving.replies import refusal_for
from raysys.serving.router import Pipeline

MAX_REQUESTS = 128  # with small bodies, under way on one router; large bodies are limited by their bytes
GONE = 499  # in the metrics, for a request whose client left
# Whatever is not named here needs a key, and unless it is a GET, a write key.
OPEN = re.compile(r"/(healthz|readyz|docs|openapi\.json|console\.(js|css)|static-offline-docs/[\w.-]+)?")
READS = re.compile(r"/v1/(audience|embed|recommend|similar|search|items/search|users/likes)")
# The other writes are short, or are better finished than left halfway.
STOPPABLE = re.compile(rf"{READS.pattern}|/v1/(items|online-metrics)")


class Admission:
    def __init__(self, app: ASGIApp, pipeline: Pipeline, keys: Keys) -> None:
        self.app, self.pipeline, self.keys = app, pipeline, keys
        self.requests, self.large_bodies = Load(MAX_REQUESTS), Load(LARGE_BODIES_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scope["request_id"], started, status = uuid.uuid4().hex, time.perf_counter(), None

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            self._admit(path, scope["method"], Headers(scope=scope))
            with ExitStack() as held:
                body = await read_body(receive, self.large_bodies, held)
                held.enter_context(self.requests.of(path.startswith("/v1/") and len(body) <= SMALL_BODY_BYTES))
                work = self.app(scope, replaying(body, receive), watched)
                await (_while_connected(work, receive) if STOPPABLE.fullmatch(path) else work)
        except ClientDisconnect:
            status = status or GONE
        except HTTPException as error:
            await refusal_for(error, scope, self.pipeline)(scope, receive, watched)
        finally:
            status = status or 500
            # A route's pattern, and never the path, which a client could vary without end.
            route, metrics = getattr(scope.get("route"), "path", "other"), self.pipeline.metrics
            metrics.requests.labels(route).observe(time.perf_counter() - started)
            metrics.responses.labels(route, status).inc()
            if status >= 400:
                metrics.errors.labels(status).inc()

    def _admit(self, path: str, method: str, headers: Headers) -> None:
        if not self.keys.required:
            # Or a web page could reach this port through a name of its own that resolves to loopback.
            host = headers.get("host", "localhost")
            if not is_loopback(host) and not is_loopback(host.rpartition(":")[0]):
                raise HTTPException(403, "without API keys the service answers only as localhost or 127.0.0.1")
        elif not OPEN.fullmatch(path):
            key = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2].strip()
            reads, writes = self.keys.rights(key)
            if not reads:
                raise HTTPException(401, "send an API key as Authorization: Bearer KEY")
            if method != "GET" and not READS.fullmatch(path) and not writes:
                raise HTTPException(403, "this needs a write key")
        check_size(int(headers.get("content-length", 0)))


async def _while_connected(work: Awaitable[None], receive: Receive) -> None:
    """Once the body has been read, all that can still be received is that the client has gone or been answered."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        working.result()
    finally:
        working.cancel()
        leaving.cancel()
