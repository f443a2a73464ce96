"""A lone router's own port. Serve's proxy would have nothing to balance, and costs more than the router itself."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from raysys.errors import InputError

KEEP_ALIVE_SECONDS = 90  # as on Serve's proxy
DRAIN_SECONDS = 10


def bound(host: str, port: int) -> socket.socket:
    """Until one of them listens, several may share a port. One is enough to keep Ray's own sockets off it."""
    own = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        own.bind((host, port))
    except (OSError, OverflowError) as error:
        own.close()
        raise InputError(f"cannot listen on {host} port {port}: {error}") from None
    return own


class _Connection(HttpToolsProtocol):
    """Uvicorn would wait for ever for a request's headers or for its reply to be read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(KEEP_ALIVE_SECONDS, transport.abort)

    def on_headers_complete(self) -> None:
        self._timer.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(KEEP_ALIVE_SECONDS + 1, self.transport.abort)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)


class Listener:
    """It serves on the running event loop."""

    def __init__(self, app: ASGIApp, host: str, port: int) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            lifespan="off",
            access_log=False,
            log_config=None,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        self.server = uvicorn.Server(config)
        (own := bound(host, port)).listen()
        self.serving = asyncio.create_task(self.server.serve([own]))

    async def close(self) -> None:
        """Requests under way are answered first."""
        self.server.should_exit = True
        await self.serving
