"""Train on a folder's interactions.parquet and items.parquet, and score the test rows.

    python -m benchmarks.quality DATA_FOLDER OUT [--http] -- [options of raysys train]

It prints the time and the peak memory of all of training's processes, and the test figures. With --http it also serves
the model on 2 shards, and scores the audiences of the cold test items as fetched from there.
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import httpx
import pandas as pd
import psutil
import typer

import raysys
from raysys.evaluation.report import headline

COMMAND = [sys.executable, "-m", "raysys"]


def peak_memory(process: psutil.Popen) -> int:
    """The largest sum of proportional set sizes, which counts shared pages once, until the process ends."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(it.memory_full_info().pss for it in [process, *process.children(recursive=True)]))
        time.sleep(2)
    return peak


def served_precision(model: Path, interactions: pd.DataFrame, items: pd.DataFrame) -> float:
    liked = interactions.query("split == 'cold_test'").groupby("item_id")["user_id"].agg(set)
    bodies = items[items["item_id"].isin(liked.index)].rename(columns={"item_id": "id"}).to_dict("records")
    command = [*COMMAND, "serve", "--model", str(model), "--shards", "2", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = next(word for word in server.stdout.readline().split() if word.startswith("http"))
            hits = 0
            for start in range(0, len(bodies), 128):
                body = {"items": bodies[start : start + 128], "k": 20}
                reply = httpx.post(f"{url}/v1/audience", json=body, timeout=120, trust_env=False).raise_for_status()
                hits += sum(user["id"] in liked[row["id"]] for row in reply.json()["results"] for user in row["users"])
        finally:
            server.terminate()
    return hits / 20 / len(bodies)


def main(
    data: Path, out: Path, options: Annotated[list[str] | None, typer.Argument()] = None, http: bool = False
) -> None:
    interactions, items = data / "interactions.parquet", data / "items.parquet"
    started = time.monotonic()
    tables = ["--interactions", str(interactions), "--items", str(items), "--out", str(out)]
    process = psutil.Popen([*COMMAND, "train", *tables, *(options or [])])
    peak = peak_memory(process)
    if process.returncode:
        raise typer.Exit(process.returncode)
    print(f"{data.name} {' '.join(options or [])}: {time.monotonic() - started:.0f} s, {peak / 1e9:.1f} GB")
    print(headline(raysys.evaluate(out, interactions, out=out / "report")), flush=True)
    if http:
        precision = served_precision(out, pd.read_parquet(interactions), pd.read_parquet(items))
        print(f"Audience precision@20 over HTTP: {precision:.4f}")


if __name__ == "__main__":
    typer.run(main)
