"""Calls from the router to a deployment or to the database. Each is retried, and fails soon if nothing is there."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from raysys.errors import InputError, RaysysError, StorageError, UnavailableError
from raysys.live.database import CONNECTIONS, Database
from raysys.serving.metrics import Metrics

ATTEMPTS = 4
SECONDS = 120.0  # that a live replica may take
LOAD_SECONDS = 1800.0  # that loading a model may take
PROBE_SECONDS = 0.3  # after which a waiting call asks whether any replica is left
DATABASE_SECONDS = 5.0  # for which a call waits out a restart
QUERY_SECONDS = 15.0  # that a call to the database may take in all
FAULT_SECONDS = 10.0  # for which a write that found no room keeps the service unready


def _raise_own(error: object) -> None:
    """An error in a replica's code, unlike its death, would only happen again."""
    if isinstance(error, RayTaskError):
        kind = next((it for it in (UnavailableError, InputError) if isinstance(error.cause, it)), None)
        raise (
            kind(str(error.cause)) if kind else RaysysError(f"a replica raised {type(error.cause).__name__}")
        ) from error


class DeploymentClient:
    def __init__(self, name: str, handle: DeploymentHandle, metrics: Metrics) -> None:
        self.name, self.handle, self.metrics = name, handle, metrics
        self._probe: asyncio.Future[int] | None = None

    async def call(self, method: str, *arguments: object) -> Any:
        with self.metrics.timed(self.name):
            for _ in range(ATTEMPTS):
                try:
                    return await self._watched(getattr(self.handle, method).remote(*arguments))
                except (RayError, RayServeException) as error:
                    _raise_own(error)
                    self.metrics.retries.labels(self.name).inc()
        raise UnavailableError(f"{self.name} did not answer")

    async def _watched(self, response: Any) -> Any:
        """Serve would hold a call for a deployment without replicas until one starts."""
        answer, deadline = asyncio.ensure_future(response), time.monotonic() + SECONDS
        try:
            while not (await asyncio.wait([answer], timeout=PROBE_SECONDS))[0]:
                probe = self.alive()
                await asyncio.wait([answer, probe], return_when=asyncio.FIRST_COMPLETED)
                if not answer.done() and (time.monotonic() > deadline or not probe.result()):
                    raise UnavailableError(f"{self.name} has no replica that answers")
            return answer.result()
        finally:
            answer.cancel()

    def alive(self) -> asyncio.Future[int]:
        """How many replicas answer; 1 if some are too busy to. Callers share one probe."""

        async def probe() -> int:
            try:
                return (await self.everywhere("ping", seconds=2.0)).count(None)
            except TimeoutError:
                return 1

        if self._probe is None or self._probe.done():
            self._probe = asyncio.ensure_future(probe())
        return self._probe

    async def everywhere(self, method: str, *arguments: object, seconds: float = SECONDS) -> list[Any]:
        """Each replica's answer, or its error."""
        try:
            return await self.handle.broadcast(method, *arguments).results_async(
                timeout_s=seconds, return_exceptions=True
            )
        except RayServeException:
            return []

    async def prepare(self, *arguments: object) -> None:
        """A replica that starts later prepares by itself, when it is first called."""
        try:
            answers = await self.everywhere("prepare", *arguments, seconds=LOAD_SECONDS)
        except TimeoutError:
            answers = []
        for answer in answers:
            _raise_own(answer)
        if None not in answers:
            raise UnavailableError(f"{self.name} has no replica that answers")


class Store:
    def __init__(self, url: str, metrics: Metrics) -> None:
        self.database, self.metrics = Database(url), metrics
        # The database queues writers anyway, and a queue of them must not hold up the readers.
        self._readers, self._writer = ThreadPoolExecutor(CONNECTIONS - 1), ThreadPoolExecutor(1)
        self._fault, self._fault_until = "", 0.0

    async def read[T](
        self,
        query: Callable[..., T],
        *arguments: object,
        patience: float = DATABASE_SECONDS,
        seconds: float = QUERY_SECONDS,
    ) -> T:
        return await self._run(self._readers, partial(query, self.database, *arguments), patience, seconds)

    async def write[T](self, change: Callable[..., T], *arguments: object, seconds: float = QUERY_SECONDS) -> T:
        """Every change is safe to repeat, as it must be: a commit may have happened although its reply was lost."""
        return await self._run(self._writer, partial(change, self.database, *arguments), DATABASE_SECONDS, seconds)

    def check_writable(self) -> None:
        self.database.check_room()
        if time.monotonic() < self._fault_until:
            raise StorageError(self._fault)

    async def _run[T](self, threads: ThreadPoolExecutor, call: Callable[[], T], patience: float, seconds: float) -> T:
        try:
            with self.metrics.timed("database"):
                async with asyncio.timeout(seconds):
                    return await self._retried(threads, call, time.monotonic() + patience)
        except TimeoutError:
            raise UnavailableError("the database did not answer in time") from None

    async def _retried[T](self, threads: ThreadPoolExecutor, call: Callable[[], T], until: float) -> T:
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(threads, call)
            except StorageError as error:
                self._fault, self._fault_until = str(error), time.monotonic() + FAULT_SECONDS
                raise
            except UnavailableError:
                if time.monotonic() > until:
                    raise
                self.metrics.retries.labels("database").inc()
                await asyncio.sleep(0.2)
