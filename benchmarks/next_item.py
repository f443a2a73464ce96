"""The next-item protocol: train on all but each user's last two rows, give the second last, and predict the last.

    python -m benchmarks.next_item DATA_FOLDER OUT -- [options of raysys train]

The folder's interactions have a `position`. The top 10 are of all the items that the user has not met.
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

import raysys
from benchmarks.processes import train

K = 10


def main(data: Path, out: Path, options: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    log = pd.read_parquet(data / "interactions.parquet").sort_values(["user_id", "position"])
    later_rows = log.groupby("user_id").cumcount(ascending=False)
    out.mkdir(parents=True, exist_ok=True)
    log[later_rows >= 2].to_parquet(out / "interactions.parquet", index=False)
    started = time.monotonic()
    train(out / "interactions.parquet", data / "items.parquet", out / "model", options or [])
    print(f"Trained in {time.monotonic() - started:.0f} s")

    truth = log.loc[later_rows == 0, ["user_id", "item_id"]]
    lists = raysys.load(out / "model").recommend(truth[["user_id"]], K, history=log[later_rows == 1])
    ranks = lists.merge(truth)["rank"]
    print(f"Recall@{K} {len(ranks) / len(truth):.4f}, NDCG@{K} {(1 / np.log2(ranks + 1)).sum() / len(truth):.4f}")


if __name__ == "__main__":
    typer.run(main)
