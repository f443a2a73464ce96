"""Running the commands as a user would, and watching their memory."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import httpx
import pandas as pd
import psutil

COMMAND = [sys.executable, "-m", "raysys"]


class PeakMemory:
    """The largest sum of proportional set sizes, which count shared pages once, of all descendants."""

    def __init__(self, interval: float = 3.0) -> None:
        self.peak, self.interval, self.done = 0, interval, threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.done.set()

    def _watch(self) -> None:
        while not self.done.wait(self.interval):
            total = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss
            self.peak = max(self.peak, total)


def train(interactions: Path, items: Path, out: Path, options: list[str]) -> None:
    tables = ["--interactions", str(interactions), "--items", str(items), "--out", str(out)]
    subprocess.run([*COMMAND, "train", *tables, *options], check=True)


@contextmanager
def served(model: Path, *options: str) -> Iterator[str]:
    """The URL of `raysys serve`, with an empty database."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [*COMMAND, "serve", f"--model={model}", "--port=0", f"--database={scratch}/raysys.db", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                yield next(word for word in server.stdout.readline().split() if word.startswith("http"))
            finally:
                server.terminate()


def served_precision(url: str, items: pd.DataFrame, fans: pd.Series) -> float:
    """The share of the top 20 users, fetched over HTTP, that are among each item's `fans`."""
    bodies = items[items["item_id"].isin(fans.index)].rename(columns={"item_id": "id"}).to_dict("records")
    hits = 0
    for start in range(0, len(bodies), 128):
        body = {"items": bodies[start : start + 128], "k": 20}
        reply = httpx.post(f"{url}/v1/audience", json=body, timeout=120, trust_env=False).raise_for_status()
        hits += sum(user["id"] in fans[row["id"]] for row in reply.json()["results"] for user in row["users"])
    return hits / 20 / len(bodies)
