"""What every request passes before its route: keys, the size of its body, and the load on this router."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException, Response
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raysys.serving.keys import Keys, is_loopback
from raysys.serving.proxy import ANSWERED
from raysys.serving.router import Pipeline
from raysys.serving.schemas import MAX_BODY_BYTES

MAX_REQUESTS = 128  # under way on one router
MAX_ROWS = 1024  # items or users in those requests
# Whatever is not named here needs a key, and unless it is a GET, a write key.
OPEN = re.compile(r"/(healthz|readyz|docs|openapi\.json|console\.(js|css)|static-offline-docs/[\w.-]+)?")
READS = re.compile(r"/v1/(audience|embed|recommend|items/search|users/likes)")


def reply(scope: Scope, model: str, status: int = 200, **content: object) -> Response:
    headers = {ANSWERED.decode(): model, "x-content-type-options": "nosniff"}
    headers |= {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}.get(
        status, {}
    )
    body = to_json({"model": model, "request_id": scope["request_id"], **content})
    return Response(body, status, headers, "application/json")


def refusal(scope: Scope, pipeline: Pipeline, status: int, detail: str) -> Response:
    return reply(scope, pipeline.state.serving[0].name, status, detail=detail.encode(errors="replace").decode())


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


class Gate:
    def __init__(self, app: ASGIApp, pipeline: Pipeline, keys: Keys) -> None:
        self.app, self.pipeline, self.keys, self.requests = app, pipeline, keys, Load(MAX_REQUESTS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scope["request_id"], started, size, status = uuid.uuid4().hex, time.perf_counter(), 0, 500

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            _check_size(size)
            return message

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            self._admit(path, scope["method"], Headers(scope=scope))
            with self.requests.of(path.startswith("/v1/")):
                await self.app(scope, counted, watched)
        except HTTPException as error:
            await refusal(scope, self.pipeline, error.status_code, error.detail)(scope, receive, watched)
        finally:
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
        _check_size(int(headers.get("content-length", 0)))


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES} bytes")
