"""How soon a posted item can be recommended, and whether memory and latency stay level as items come and go.

python -m benchmarks.live MODEL --churn 100000
"""

import time
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import psutil
import typer

import raysys
from benchmarks.processes import served
from benchmarks.services import ray_processes
from benchmarks.timing import milliseconds

BATCH, STANDING = 250, 2000  # items in a request, and live at any time


def main(folder: Path, churn: int = 0) -> None:
    model, numbers = raysys.load(folder), count()
    texts = [text for text in model.loaded.catalogue.texts if text]
    user = model.audience(texts[:1], 1)["user_id"].item()
    with served(folder) as url, httpx.Client(base_url=f"{url}/v1", timeout=120, trust_env=False) as client:

        def post(route: str, **body: object) -> Any:
            return client.post(route, json=body).raise_for_status().json()

        def add(size: int) -> list[str]:
            made = [
                (f"live-{number}", texts[number * 7919 % len(texts)])
                for _, number in zip(range(size), numbers, strict=False)
            ]
            post("items", items=[{"id": item, "text": text, "attributes": {"serial": item}} for item, text in made])
            return [item for item, _ in made]

        def add_and_see() -> None:
            ids = add(1)
            assert [it["id"] for it in post("recommend", users=[{"id": user}], among=ids)["results"][0]["items"]] == ids

        def measure(done: int) -> None:
            replicas = ray_processes(psutil.Process().pid, "ServeReplica")
            memory = sum(process.memory_full_info().uss for process in replicas) / 1e6
            calls = (
                lambda: add(1),
                add_and_see,
                lambda: post("recommend", users=[{"id": user}]),
                lambda: post("recommend", users=[{"profile": texts[next(numbers) % len(texts)]}]),
            )
            cells = " | ".join(f"{milliseconds(call, 30 if churn else 200):.0f}" for call in calls)
            print(f"| {done:,} | {memory:,.0f} | {cells} |", flush=True)

        print("| Added and removed | Replicas' MB | Add, ms | Add, then list | Known user | New user |")
        standing = [item for _ in range(STANDING // BATCH if churn else 0) for item in add(BATCH)]
        measure(0)
        started = time.monotonic()
        for done in range(BATCH, churn + 1, BATCH):
            standing += add(BATCH)
            post("items/remove", ids=standing[:BATCH])
            del standing[:BATCH]
            if done % (churn // 4) == 0:
                measure(done)
        if churn:
            print(f"{churn / (time.monotonic() - started):.0f} items a second")


if __name__ == "__main__":
    typer.run(main)
