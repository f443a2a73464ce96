"""Audience requests of one title from 64 clients on loopback, over a million users, beside the peer server."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import uvloop

from benchmarks.processes import PeakMemory, served
from benchmarks.services import free_port, status_of, wait_until
from benchmarks.speed.setting import Result, Setting
from raysys.model.folder import MANIFEST, open_model
from raysys.platform.locations import write_whole

USERS, CLIENTS, SECONDS = 1_000_000, 64, 20


def first_users(model: Path) -> Path:
    """The same model, with only its first USERS users."""
    folder = model.with_name("smaller")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(model, folder, copy_function=os.link)
    write_whole(
        folder / MANIFEST, open_model(model).manifest.model_copy(update={"users": USERS}).model_dump_json().encode()
    )
    return folder


async def measure(url: str, titles: list[str]) -> tuple[dict[str, float], list[set[str]]]:
    texts = cycle(titles)
    async with aiohttp.ClientSession(url, raise_for_status=True) as session:

        async def ask(text: str) -> Any:
            async with session.post("/v1/audience", json={"items": [{"id": "a", "text": text}], "k": 20}) as reply:
                return (await reply.json())["results"][0]["users"]

        async def load(clients: int, seconds: float) -> tuple[float, list[float]]:
            started, times = time.perf_counter(), []

            async def client() -> None:
                while (sent := time.perf_counter()) < started + seconds:
                    await ask(next(texts))
                    times.append(1000 * (time.perf_counter() - sent))

            await asyncio.gather(*(client() for _ in range(clients)))
            return len(times) / (time.perf_counter() - started), times

        audiences = [{user["id"] for user in await ask(text)} for text in titles[:32]]
        await load(CLIENTS, 3)
        (_, alone), (rate, times) = await load(1, 4), await load(CLIENTS, SECONDS)
    return {
        "rate": rate,
        "p99": round(np.percentile(times, 99)),
        "one client": round(float(np.median(alone)), 1),
    }, audiences


def compare(setting: Setting) -> list[Result]:
    model, titles, port = first_users(setting.large_model()), setting.titles(8192), free_port()
    started = time.monotonic()
    with PeakMemory(8) as memory, served(model) as url:
        seconds, (ours, found) = time.monotonic() - started, uvloop.run(measure(url, titles))
    ours |= {"start, s": round(seconds), "GB": round(memory.peak / 1e9, 1)}

    started, url = time.monotonic(), f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "benchmarks.speed.peer_server", str(model), str(port)]
    with PeakMemory(8) as memory, subprocess.Popen(command) as server:
        try:
            wait_until(lambda: status_of(f"{url}/docs"))
            seconds, (peer, expected) = time.monotonic() - started, uvloop.run(measure(url, titles))
        finally:
            server.terminate()
    peer |= {"start, s": round(seconds), "GB": round(memory.peak / 1e9, 1)}
    shared = float(np.mean([len(one & other) / 20 for one, other in zip(found, expected, strict=True)]))
    assert shared > 0.85, shared
    return [
        Result(
            "http",
            ours.pop("rate"),
            peer.pop("rate"),
            "requests/s",
            {"ours": ours, "peer": peer, "agreement": round(shared, 3)},
        )
    ]
