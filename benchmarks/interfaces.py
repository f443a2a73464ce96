"""Each verb through Python, HTTP and the command line, by size and length of text.

    python -m benchmarks.interfaces MODEL [--rows 1 --rows 1000 --rows 100000]

Python and HTTP are timed on a loaded model, and a command from its start to its end. `train` takes the model's encoder.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
import typer

import raysys
from benchmarks.processes import COMMAND, PeakMemory, served
from benchmarks.timing import milliseconds
from raysys import Model
from raysys.data.generated import generate
from raysys.serving.schemas import MAX_BATCH

LONG_ROWS = 1000  # long texts are timed up to this many rows
TITLES_IN_LONG = 12
LIKES_A_USER = 12


def inputs(model: Model, rows: int) -> Iterator[tuple[str, str, dict[str, pd.DataFrame]]]:
    """A verb, what its rows are, and its tables."""
    random, texts = np.random.default_rng(0), np.array(list(filter(None, model.loaded.catalogue.texts)), dtype=object)
    ids, short = [f"new-{row}" for row in range(rows)], random.choice(texts, rows)
    for verb in ("audience", "embed"):
        yield verb, "titles", {"items": pd.DataFrame({"item_id": ids, "text": short})}
    if rows <= LONG_ROWS:
        long = [" ".join(random.choice(texts, TITLES_IN_LONG)) for _ in ids]
        yield "audience", "long texts", {"items": pd.DataFrame({"item_id": ids, "text": long})}
        yield "recommend", "profiles", {"users": pd.DataFrame({"user_id": ids, "profile": short})}
    known = model.loaded.load_shard(range(min(rows, model.manifest.users))).ids()
    yield "recommend", "known users", {"users": pd.DataFrame({"user_id": known})}
    likes = {"user_id": random.choice(known[: 1 + rows // LIKES_A_USER], rows)}
    yield (
        "evaluate",
        "likes",
        {"interactions": pd.DataFrame(likes | {"item_id": random.choice(list(model.loaded.catalogue.ids), rows)})},
    )
    if rows > 1:  # one is too few to train on
        log, items = generate(users=1 + rows // LIKES_A_USER, items=max(80, rows // 100), likes=LIKES_A_USER)
        yield "train", "likes", {"interactions": log[:rows], "items": items}


def seconds(call: Callable[[], object], repeats: int) -> str:
    if repeats > 1:
        return f"{milliseconds(call, repeats) / 1000:.2g}"
    started = time.perf_counter()
    call()
    return f"{time.perf_counter() - started:.3g}"


def command(verb: str, tables: dict[str, pd.DataFrame], options: list[str], scratch: str) -> list[str]:
    """Its seconds, and the peak gigabytes of its processes."""
    for name, table in tables.items():
        table.to_parquet(f"{scratch}/{name}.parquet")
    paths = [f"--{name}={scratch}/{name}.parquet" for name in tables]
    run = partial(subprocess.run, [*COMMAND, verb, *options, *paths], check=True, capture_output=True)
    with PeakMemory(3 if verb == "train" else 0.5) as memory:
        return [seconds(run, 1), f"{memory.peak / 1e9:.1f}"]


def in_process(model: Model, size: int, scratch: str) -> Iterator[tuple[str, str, list[str]]]:
    for verb, kind, tables in inputs(model, size):
        out = f"{scratch}/{verb}{'' if verb in ('train', 'evaluate') else '.parquet'}"
        call, options = partial(getattr(model, verb, raysys.train), **tables), [f"--model={model.folder}"]
        if verb == "train":
            encoder = model.settings.encoder.model
            call = partial(call, out=out, settings={"encoder.model": encoder}, quiet=True)
            options = [f"--set=encoder.model={encoder}"]
        elif verb == "evaluate":
            call = partial(call, out=out)
        repeats = 30 if size == 1 and verb != "evaluate" else 1
        yield verb, kind, [seconds(call, repeats), *command(verb, tables, [*options, f"--out={out}"], scratch)]


def post(client: httpx.Client, route: str, key: str, entries: list[Any]) -> None:
    for start in range(0, len(entries), MAX_BATCH):
        client.post(f"/v1/{route}", json={key: entries[start : start + MAX_BATCH]}).raise_for_status()


def over_http(client: httpx.Client, model: Model, size: int) -> dict[tuple[str, str], str]:
    found = {}
    for verb, kind, tables in inputs(model, size):
        if "interactions" not in tables:
            ((key, table),) = tables.items()
            bodies = table.rename(columns={"item_id": "id", "user_id": "id"}).to_dict("records")
            found[verb, kind] = seconds(partial(post, client, verb, key, bodies), 30 if size == 1 else 1)
    return found


def other_routes(client: httpx.Client, model: Model, size: int) -> Iterator[tuple[str, str]]:
    users = np.resize(model.loaded.load_shard(range(min(size, model.manifest.users))).ids(), size).tolist()
    texts, repeats = np.resize([it for it in model.loaded.catalogue.texts if it], size).tolist(), 30 if size == 1 else 1

    def entries(make: Callable[[str, int], object]) -> Callable[[], list[Any]]:
        """Each call names other items, and the same ones as that call of every other route."""
        calls = count()
        return lambda: [make(f"new-{size}-{call}-{row}", row) for call in [next(calls)] for row in range(size)]

    for route, key, made in (
        ("items", "items", entries(lambda item, row: {"id": item, "text": texts[row]})),
        ("events", "events", entries(lambda item, row: {"user_id": users[row], "item_id": item})),
        ("items/search", "ids", entries(lambda item, row: item)),
        ("users/likes", "ids", entries(lambda item, row: users[row])),
        ("items/remove", "ids", entries(lambda item, row: item)),
        ("users/remove", "ids", entries(lambda item, row: f"user of {item}")),
    ):
        yield f"POST /v1/{route}", seconds(lambda: post(client, route, key, made()), repeats)  # noqa: B023
    for path in ("/v1/items/changes", "/v1/model", "/v1/online-metrics", "/readyz", "/metrics"):
        yield f"GET {path}", seconds(lambda: client.get(path).raise_for_status(), 5)  # noqa: B023


def main(folder: Path, rows: list[int] = [1, 1000]) -> None:  # noqa: B006
    model = raysys.load(folder)
    with served(folder) as url, httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
        http = {size: over_http(client, model, size) for size in rows}
        for size in rows:
            print(f"{size:,} rows:", dict(other_routes(client, model, size)), flush=True)
    print("| Verb | Rows | HTTP, s | Python, s | Command, s | Its peak, GB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for size in rows:
            for verb, kind, cells in in_process(model, size, scratch):
                print(
                    "|",
                    " | ".join([verb, f"{size:,} {kind}", http[size].get((verb, kind), ""), *cells]),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
