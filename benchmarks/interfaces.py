"""Each verb through Python, the command line and HTTP, for one row and for a thousand, and the fold-in alone.

python -m benchmarks.interfaces MODEL
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import pandas as pd
import typer

import raysys
from benchmarks.timing import milliseconds
from raysys.search.merge import merge
from raysys.serving.schemas import MAX_BATCH

SIZES = (1, 1000)


def main(folder: Path) -> None:
    model = raysys.load(folder)
    items = pd.DataFrame({"item_id": model.catalogue.ids, "text": model.catalogue.texts}).query("text != ''")
    tables = {"audience": items, "embed": items, "recommend": pd.DataFrame({"user_id": model.shard.positions})}

    texts = items["text"][:1].tolist()
    features, vectors = model.network(texts)
    found = merge(
        [model.shard.search(vectors, model.settings.cold.pool, True)], model.manifest.users, model.settings.cold.pool
    )
    print(f"Fold-in of one item: {milliseconds(lambda: model.placer.embed(texts, features, found), 50):.1f} ms")

    print("| Verb | Rows | Python, ms | HTTP, ms | Command line with start-up, s |\n|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        raysys.serve(folder, port=0, shards=2) as url,
        httpx.Client(base_url=url, timeout=300, trust_env=False) as client,
    ):

        def post(verb: str, key: str, rows: list[dict[str, str]]) -> None:
            for start in range(0, len(rows), MAX_BATCH):
                client.post(f"/v1/{verb}", json={key: rows[start : start + MAX_BATCH]}).raise_for_status()

        for verb, size in ((verb, size) for verb in tables for size in SIZES):
            table, key, repeats = (
                tables[verb][:size],
                "users" if verb == "recommend" else "items",
                30 if size == 1 else 1,
            )
            python = milliseconds(partial(getattr(model, verb), table), repeats)
            rows = table.rename(columns={"item_id": "id", "user_id": "id"}).to_dict("records")
            http = milliseconds(partial(post, verb, key, rows), repeats)
            table.to_parquet(f"{scratch}/in.parquet")
            options = ["--model", str(folder), f"--{key}", f"{scratch}/in.parquet", "--out", f"{scratch}/out.parquet"]
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", "raysys", verb, *options], check=True, capture_output=True)
            print(
                f"| {verb} | {size:,} | {python:,.0f} | {http:,.0f} | {time.perf_counter() - started:.1f} |", flush=True
            )


if __name__ == "__main__":
    typer.run(main)
