"""From a body's bytes to its schema, at a cost that no body can blow up."""

import asyncio
import codecs
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from raysys.serving.limits import SMALL_BODY_BYTES

MAX_NODES = 120_000  # lists, objects and fields; the largest valid body has fewer
OPENERS = b"[{:"


def parse(body: bytes, schema: type[BaseModel]) -> BaseModel:
    if _has_too_many_nodes(body):
        raise HTTPException(422, f"body: it has more than {MAX_NODES} lists, objects and fields")
    try:
        return schema.model_validate(from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False))
    except ValidationError as error:
        fault = error.errors(include_url=False, include_context=False, include_input=False)[0]
        raise HTTPException(422, describe_fault(fault["loc"], fault["msg"])) from None
    except ValueError as error:
        raise HTTPException(422, f"body: not valid JSON: {error}") from None


def describe_fault(location: Any, message: str) -> str:
    field = ".".join(str(part)[:60] for part in location)
    return f"{field or 'body'}: {message.removeprefix('Value error, ')}"


def _has_too_many_nodes(body: bytes) -> bool:
    """Counted before parsing, since each would become an object many times its size."""
    if sum(map(body.count, OPENERS)) <= MAX_NODES:
        return False
    characters = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside_texts = characters[~np.logical_xor.accumulate(characters == ord('"'))].tobytes()
    return sum(map(outside_texts.count, OPENERS)) > MAX_NODES


class _Aside:
    """Parses large bodies one at a time, off the event loop.

    Parsing holds the interpreter's lock, so after each body it leaves the loop alone for as long again.
    """

    def __init__(self) -> None:
        self.thread, self.rests_until = ThreadPoolExecutor(1), 0.0

    def _parse(self, body: bytes, schema: type[BaseModel]) -> BaseModel:
        time.sleep(max(0, self.rests_until - time.monotonic()))
        began = time.thread_time()
        try:
            return parse(body, schema)
        finally:
            self.rests_until = time.monotonic() + time.thread_time() - began

    async def parse(self, body: bytes, schema: type[BaseModel]) -> BaseModel:
        return await asyncio.get_running_loop().run_in_executor(self.thread, self._parse, body, schema)


_ASIDE = _Aside()


class _ParsedRequest(Request):
    schema: type[BaseModel]

    async def json(self) -> BaseModel:
        """FastAPI takes an instance of the schema as it is."""
        body = await self.body()
        return parse(body, self.schema) if len(body) <= SMALL_BODY_BYTES else await _ASIDE.parse(body, self.schema)


class ParsingRoute(APIRoute):
    """A route whose `body` argument goes through `parse`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, schema = super().get_route_handler(), self.endpoint.__annotations__.get("body")

        async def parsing(request: Request) -> Response:
            parsed = _ParsedRequest(request.scope, request.receive)
            parsed.schema = schema  # type: ignore[assignment]
            return await handle(parsed)

        return parsing
