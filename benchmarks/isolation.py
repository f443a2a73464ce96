"""The latency of one-item requests while other clients do their worst, on loopback, with the service's memory.

python -m benchmarks.isolation MODEL
"""

import itertools
import json
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import typer

import raysys
from benchmarks.processes import PeakMemory, served
from raysys.serving.schemas import MAX_BATCH, MAX_K, MAX_TEXT

JSON = {"content-type": "application/json"}
STALLED = 200
Nuisance = Callable[[Counter[Any]], AbstractContextManager[object]]  # it counts the statuses that it gets


@contextmanager
def in_threads(loops: list[Callable[[], None]], done: threading.Event) -> Iterator[None]:
    """Each loop runs until the block ends and sets `done`."""
    threads = [threading.Thread(target=loop) for loop in loops]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


@contextmanager
def repeating(url: str, body: bytes, clients: int, patience: float, statuses: Counter[Any]) -> Iterator[None]:
    """Each client sends the body again and again, and gives a request up after `patience` seconds."""
    done, numbers = threading.Event(), itertools.count()

    def send(client: httpx.Client) -> None:
        while not done.is_set():
            try:
                # Or a repeated post would change nothing, and cost nothing.
                content = body.replace(b"@@@@", b"%04d" % (next(numbers) % 10_000))
                statuses[client.post(url, content=content, headers=JSON).status_code] += 1
            except httpx.TimeoutException:
                statuses["left"] += 1

    with httpx.Client(timeout=patience, trust_env=False) as client, in_threads([partial(send, client)] * clients, done):
        yield


def stalling(url: str, statuses: Counter[Any]) -> AbstractContextManager[None]:
    """A quarter of the connections stop in the headers, and the rest in the body. Closed ones are opened again."""
    address, done = (httpx.URL(url).host, httpx.URL(url).port or 80), threading.Event()
    opening = b"POST /v1/audience HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{"

    def stall(sent: bytes) -> None:
        while not done.is_set():
            with socket.create_connection(address, 1) as connection:
                connection.sendall(sent)
                while not done.is_set():
                    with suppress(TimeoutError):
                        statuses[int(connection.recv(12)[9:] or 0)] += 1
                        break

    return in_threads([partial(stall, opening[: -9 if it % 4 == 0 else None]) for it in range(STALLED)], done)


def nuisances(url: str, texts: list[str], users: list[str], items: list[str]) -> dict[str, Nuisance]:
    def sending(route: str, body: object, clients: int = 1, patience: float = 600) -> Nuisance:
        return partial(repeating, f"{url}/v1/{route}", json.dumps(body).encode(), clients, patience)

    long = [{"id": it, "text": f"@@@@ {' '.join(texts[it:][:2000])}"[:MAX_TEXT]} for it in range(MAX_BATCH)]
    busy = [{"id": user, "history": items[:2000], "profile": texts[0]} for user in users[:MAX_BATCH]]
    nulls = {"id": "a", "attributes": {str(name): [None] * 1000 for name in range(100)}}
    numbers = [
        {"id": it, "text": "@@@@", "attributes": {str(name): [1] * 1000 for name in range(10)}}
        for it in range(MAX_BATCH)
    ]
    return {
        "Nothing": lambda _: nullcontext(),
        "Audiences of 256 texts of 20,000 characters, k=1000": sending("audience", {"items": long, "k": MAX_K}),
        "The same from 4 clients that leave after 2 s": sending("audience", {"items": long, "k": MAX_K}, 4, 2),
        "Lists for 256 users with 2,000 likes each, k=1000": sending("recommend", {"users": busy, "k": MAX_K}),
        "Invalid bodies of 2.4 MB from 4 clients": sending("items", {"items": [nulls] * 4}, 4),
        "Invalid bodies of 8 MB from 4 clients": sending("items", {"items": [nulls] * 13}, 4),
        "Small invalid bodies from 16 clients": sending("recommend", {"users": [{"history": [None] * 9000}]}, 16),
        f"{STALLED} stalled connections": partial(stalling, url),
        "Posts of 256 texts of 20,000 characters": sending("items", {"items": long}),
        "Posts of 256 items with 10,000 values each": sending("items", {"items": numbers}),
    }


def main(folder: Path, seconds: float = 30, replicas: int = 1, only: str = "") -> None:
    model = raysys.load(folder)
    texts = [text for text in model.loaded.catalogue.texts if text]
    users = model.audience(texts[:1], MAX_BATCH)["user_id"].tolist()
    with ExitStack() as stack:
        url = stack.enter_context(served(folder, "--impressions", f"--replicas={replicas}"))
        client = stack.enter_context(httpx.Client(base_url=f"{url}/v1", timeout=120, trust_env=False))
        probes = {
            "audience": lambda number: {"items": [{"id": "a", "text": texts[number % len(texts)]}]},
            "recommend": lambda number: {"users": [{"id": users[number % len(users)]}]},
        }

        def measure() -> dict[str, list[float]]:
            times: dict[str, list[float]] = {route: [] for route in probes}
            ends, numbers = time.monotonic() + seconds, itertools.count()
            while time.monotonic() < ends:
                for route, body in probes.items():
                    started = time.perf_counter()
                    client.post(route, json=body(next(numbers))).raise_for_status()
                    times[route].append(1000 * (time.perf_counter() - started))
            return times

        print(
            "| Beside | Audience: median, p99, ms | List: median, p99, ms | Requests | Peak GB | The others' replies |"
        )
        for name, nuisance in nuisances(url, texts, users, list(model.loaded.catalogue.ids)).items():
            if only not in name:
                continue
            statuses: Counter[Any] = Counter()
            with PeakMemory(2) as memory, nuisance(statuses):
                times = measure()
            cells = " | ".join(f"{np.median(it):.0f}, {np.percentile(it, 99):.0f}" for it in times.values())
            print(
                f"| {name} | {cells} | {sum(map(len, times.values()))} | {memory.peak / 1e9:.2f} | {dict(statuses)} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
