"""The HTTP routes."""

import uuid
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException as RoutingError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raysys.search.merge import without
from raysys.serving import schemas
from raysys.serving.router import Pipeline, Query, UnavailableError

REFUSALS: dict[int | str, dict[str, Any]] = {status: {"model": schemas.Refusal} for status in (400, 413, 422, 503)}


class BodyLimit:
    """Stops reading a request as soon as it is too large."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > schemas.MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is larger than {schemas.MAX_BODY_BYTES} bytes")
            return message

        await self.app(scope, counted, send)


def build_routes(pipeline: Pipeline) -> FastAPI:
    app = FastAPIOffline(title="raysys", redoc_url=None, swagger_ui_parameters={"validatorUrl": None})
    app.add_middleware(BodyLimit)
    columns = pipeline.manifest.settings.data.text_columns or []

    def reply(status: int = 200, **content: object) -> JSONResponse:
        content = {"model": pipeline.manifest.name, "request_id": uuid.uuid4().hex, **content}
        return JSONResponse(content, status, {"Retry-After": "1"} if status == 503 else None)

    def texts_of(items: list[schemas.Item]) -> list[str]:
        texts = [item.text_from(columns) for item in items]
        if "" in texts:
            raise HTTPException(422, f"items.{texts.index('')}: no text; give text or {', '.join(columns)}")
        return texts

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> JSONResponse:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"][1:])) if fault["type"] != "json_invalid" else ""
        return reply(422, detail=f"{field or 'body'}: {fault['msg']}".encode(errors="replace").decode())

    @app.exception_handler(RoutingError)
    async def refused(request: Request, error: RoutingError) -> JSONResponse:
        response = reply(error.status_code, detail=error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(UnavailableError)
    async def unavailable(request: Request, error: UnavailableError) -> JSONResponse:
        return reply(503, detail=str(error))

    @app.get("/healthz", response_model=schemas.Reply)
    async def health() -> JSONResponse:
        """The router is up."""
        return reply()

    @app.get("/readyz", response_model=schemas.Reply, responses={503: REFUSALS[503]})
    async def readiness() -> JSONResponse:
        """Every deployment answers."""
        await pipeline.ping()
        return reply()

    @app.post("/v1/audience", response_model=schemas.AudienceReply, responses=REFUSALS)
    async def audience(body: schemas.AudienceRequest) -> JSONResponse:
        """Each item's likeliest users."""
        excluded = set(body.exclude)
        found = await pipeline.audiences(Query(texts_of(body.items), body.k + len(excluded)))
        lists = (without(*row, excluded, body.k) for row in zip(found.ids, found.probabilities, strict=True))
        return reply(
            results=[{"id": item.id, "users": _scored(*row)} for item, row in zip(body.items, lists, strict=True)]
        )

    @app.post("/v1/embed", response_model=schemas.EmbedReply, responses=REFUSALS)
    async def embed(body: schemas.EmbedRequest) -> JSONResponse:
        """New items' embeddings in the backbone's space. Nothing is stored."""
        rows = await pipeline.embeddings(texts_of(body.items))
        return reply(results=[{"id": item.id, "embedding": row} for item, row in zip(body.items, rows, strict=True)])

    @app.post("/v1/recommend", response_model=schemas.RecommendReply, responses=REFUSALS)
    async def recommend(body: schemas.RecommendRequest) -> JSONResponse:
        """Each user's best items, warm and cold together."""
        lists = await pipeline.recommendations(body)
        results = [
            {"id": user.id, "items": _scored(it.ids, it.scores), "evidence": it.evidence}
            for user, it in zip(body.users, lists, strict=True)
        ]
        return reply(results=results)

    return app


def _scored(ids: Iterable[str], scores: Iterable[float]) -> list[dict[str, str | float]]:
    return [{"id": entry, "score": float(score)} for entry, score in zip(ids, scores, strict=True)]
