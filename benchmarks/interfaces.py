"""Each verb through Python, HTTP and the command line, by size and length of text.

python -m benchmarks.interfaces MODEL [--rows 1 --rows 1000 --rows 100000] [--only cli]
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import typer

import raysys
from benchmarks.processes import COMMAND, PeakMemory, served
from benchmarks.timing import milliseconds
from raysys.inference import Model
from raysys.serving.schemas import MAX_BATCH

LONG_ROWS = 1000  # long texts are timed up to this many rows
TITLES_IN_LONG = 12


def inputs(model: Model, rows: int) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """A verb, what its rows are, and the table."""
    random, texts = np.random.default_rng(0), np.array(list(filter(None, model.catalogue.texts)), dtype=object)
    ids, short = [f"new-{row}" for row in range(rows)], random.choice(texts, rows)
    yield "audience", "titles", pd.DataFrame({"item_id": ids, "text": short})
    yield "embed", "titles", pd.DataFrame({"item_id": ids, "text": short})
    if rows <= LONG_ROWS:
        long = [" ".join(random.choice(texts, TITLES_IN_LONG)) for _ in ids]
        yield "audience", "long texts", pd.DataFrame({"item_id": ids, "text": long})
        yield "recommend", "profiles", pd.DataFrame({"user_id": ids, "profile": short})
    known = model.load_shard(range(min(rows, model.manifest.users))).ids()
    yield "recommend", "known users", pd.DataFrame({"user_id": known})


def seconds(call: Callable[[], object], rows: int) -> float:
    if rows == 1:
        return milliseconds(call, 30) / 1000
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def main(folder: Path, rows: list[int] = [1, 1000], only: list[str] = ["python", "http", "cli"]) -> None:  # noqa: B006
    model = raysys.load(folder)
    with (
        tempfile.TemporaryDirectory() as scratch,
        served(folder) as url,
        httpx.Client(base_url=f"{url}/v1", timeout=300, trust_env=False) as client,
    ):

        def post(route: str, key: str, entries: list[object]) -> None:
            for start in range(0, len(entries), MAX_BATCH):
                client.post(route, json={key: entries[start : start + MAX_BATCH]}).raise_for_status()

        def command(verb: str, key: str, table: pd.DataFrame) -> str:
            table.to_parquet(f"{scratch}/in.parquet")
            options = [f"--model={folder}", f"--{key}={scratch}/in.parquet", f"--out={scratch}/out.parquet"]
            started = time.perf_counter()
            with (
                subprocess.Popen([*COMMAND, verb, *options], stderr=subprocess.DEVNULL) as process,
                PeakMemory(0.5, process.pid) as memory,
            ):
                assert process.wait() == 0
            return f"{time.perf_counter() - started:.1f} | {memory.peak / 1e9:.1f}"

        print("| Verb | Rows | Python, s | HTTP, s | Command, s | Its peak, GB |\n|---|---|---|---|---|---|")
        for size in rows:
            for verb, kind, table in inputs(model, size):
                key = "users" if verb == "recommend" else "items"
                bodies = table.rename(columns={"item_id": "id", "user_id": "id"}).to_dict("records")
                calls = {"python": partial(getattr(model, verb), table), "http": partial(post, verb, key, bodies)}
                cells = [f"{seconds(call, size):.3g}" if name in only else "" for name, call in calls.items()]
                cells.append(command(verb, key, table) if "cli" in only else "|")
                print(f"| {verb} | {len(table):,} {kind} | {' | '.join(cells)} |", flush=True)

        user, item = model.audience(["a"], 1)["user_id"].item(), model.catalogue.ids[0]
        for route, key, entries in (
            ("events", "events", [{"user_id": user, "item_id": item}]),
            ("items/remove", "ids", [item]),
            ("users/likes", "ids", [user]),
            ("users/remove", "ids", [user]),
        ):
            print(f"POST /v1/{route}: {milliseconds(partial(post, route, key, entries), 30):.1f} ms")  # type: ignore[arg-type]
        for path in ("/v1/items/changes", "/readyz", "/metrics"):
            print(f"GET {path}: {milliseconds(partial(client.get, url + path), 30):.1f} ms")


if __name__ == "__main__":
    typer.run(main)
