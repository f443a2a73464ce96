"""Train on a folder's interactions.parquet and items.parquet, and score the test rows.

    python -m benchmarks.quality DATA_FOLDER OUT [--http] [--train-rows] -- [options of raysys train]

It prints the time and the peak memory of all of training's processes, and the test figures. With --http it also serves
the model on 2 shards, and scores the audiences of the cold test items as fetched from there. With --train-rows,
training gets those rows alone, without a split column, as a user would bring them.
"""

import time
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

import raysys
from benchmarks.processes import PeakMemory, served, served_precision, train
from raysys.evaluation.report import headline


def without_held_out(interactions: Path, out: Path) -> Path:
    out.parent.mkdir(parents=True, exist_ok=True)
    pd.read_parquet(interactions).query("split == 'train'").drop(columns="split").to_parquet(out)
    return out


def main(
    data: Path,
    out: Path,
    options: Annotated[list[str] | None, typer.Argument()] = None,
    http: bool = False,
    train_rows: bool = False,
) -> None:
    interactions, items = data / "interactions.parquet", data / "items.parquet"
    log = without_held_out(interactions, out.with_name(f"{out.name}-log.parquet")) if train_rows else interactions
    started = time.monotonic()
    with PeakMemory() as memory:
        train(log, items, out, options or [])
    print(f"{data.name} {' '.join(options or [])}: {time.monotonic() - started:.0f} s, {memory.peak / 1e9:.1f} GB")
    print(headline(raysys.evaluate(out, interactions, out=out / "report")), flush=True)
    if http:
        fans = pd.read_parquet(interactions).query("split == 'cold_test'").groupby("item_id")["user_id"].agg(set)
        with served(out, "--shards=2") as url:
            precision = served_precision(url, pd.read_parquet(items), fans)
        print(f"Audience precision@20 over HTTP: {precision:.4f}")


if __name__ == "__main__":
    typer.run(main)
