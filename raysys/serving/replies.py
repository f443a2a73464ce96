"""The envelope of every reply."""

from collections.abc import Sequence

from fastapi import Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import Scope

from raysys.serving.proxy import ANSWERED
from raysys.serving.router import Pipeline

STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


def reply(scope: Scope, model: str, status: int = 200, *, encoded: Sequence[bytes] = (), **content: object) -> Response:
    """`encoded` are `results` that are JSON already."""
    headers = {ANSWERED.decode(): model, "x-content-type-options": "nosniff", **STATUS_HEADERS.get(status, {})}
    body = to_json({"model": model, "request_id": scope["request_id"], **content})
    if encoded:
        body = b"".join([body[:-1], b',"results":[', b",".join(encoded), b"]}"])
    return Response(body, status, headers, "application/json")


def refusal(scope: Scope, pipeline: Pipeline, status: int, detail: str) -> Response:
    return reply(scope, pipeline.state.serving[0].name, status, detail=detail.encode(errors="replace").decode())


def refusal_for(error: HTTPException, scope: Scope, pipeline: Pipeline) -> Response:
    response = refusal(scope, pipeline, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response
