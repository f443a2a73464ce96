"""The HTTP application: its errors, health, metrics and console."""

from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from raysys.errors import InputError, UnavailableError
from raysys.serving import schemas
from raysys.serving.admission import Admission
from raysys.serving.calls import DeploymentClient
from raysys.serving.impressions import ImpressionLog
from raysys.serving.keys import Keys
from raysys.serving.metrics import exposition
from raysys.serving.parsing import describe_fault
from raysys.serving.replies import refusal, refusal_for, reply
from raysys.serving.routes import api_routes
from raysys.serving.swaps import ModelSwaps

STATUSES = (400, 401, 403, 408, 413, 422, 429, 503)
REFUSALS: dict[int | str, dict[str, Any]] = {status: {"model": schemas.Refusal} for status in STATUSES}
CONSOLE_POLICY = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-ancestors 'none'"
CONSOLE = {
    "/": ("console.html", "text/html"),
    "/console.js": ("console.js", "text/javascript"),
    "/console.css": ("console.css", "text/css"),
}


def build_app(swaps: ModelSwaps, keys: Keys, impressions: ImpressionLog | None, routers: DeploymentClient) -> FastAPI:
    pipeline = swaps.pipeline
    app = FastAPIOffline(title="raysys", redoc_url=None, swagger_ui_parameters={"validatorUrl": None})
    app.add_middleware(Admission, pipeline=pipeline, keys=keys)
    described = [Security(HTTPBearer(auto_error=False))] if keys.required else []  # `Admission` checks the key
    app.include_router(api_routes(swaps, impressions), responses=REFUSALS, dependencies=described)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return refusal(request.scope, pipeline, 422, describe_fault(fault["loc"][1:], fault["msg"]))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        return refusal_for(error, request.scope, pipeline)

    @app.exception_handler(InputError)
    @app.exception_handler(UnavailableError)
    async def declined(request: Request, error: Exception) -> Response:
        return refusal(request.scope, pipeline, 422 if isinstance(error, InputError) else 503, str(error))

    @app.exception_handler(Exception)
    async def broken(request: Request, error: Exception) -> Response:
        return refusal(request.scope, pipeline, 500, "the request failed; Serve's log has the cause")

    @app.get("/healthz", response_model=schemas.Reply)
    async def health(request: Request) -> Response:
        """The router is up."""
        return reply(request.scope, pipeline.state.serving[0].name)

    @app.get("/readyz", response_model=schemas.ReadyReply, responses={503: REFUSALS[503]})
    async def readiness(request: Request) -> Response:
        """The database answers and has room, and a replica of every deployment answers."""
        return reply(request.scope, pipeline.state.serving[0].name, replicas=await pipeline.check_ready(routers))

    @app.get("/metrics", response_class=Response, dependencies=described)
    async def metrics() -> Response:
        """Every router's metrics, for Prometheus."""
        answers = [it for it in await routers.everywhere("families") if isinstance(it, list)]
        return Response(exposition(answers or [pipeline.metrics.families()]), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def console(request: Request) -> Response:
        name, kind = CONSOLE[request.scope["route"].path]
        content = (files("raysys.serving") / name).read_bytes()
        return Response(content, media_type=kind, headers={"content-security-policy": CONSOLE_POLICY})

    for path in CONSOLE:
        app.add_api_route(path, console, include_in_schema=False)
    return app
