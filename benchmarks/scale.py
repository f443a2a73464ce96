"""From files to a served model, on generated users: time, memory, audiences, search, lists and posts.

python -m benchmarks.scale OUT --users 10000000 --items 100000 [--likes 5.6] [--posted 0] -- [training options]
"""

import math
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer

import raysys
from benchmarks.many_items import list_times, posts_beside_lists, recipe_times, start_with_posted, stored_bytes
from benchmarks.population import write_population
from benchmarks.processes import PeakMemory, served, served_precision, train
from benchmarks.timing import milliseconds
from raysys import Model
from raysys.index.vectors import VectorIndex
from raysys.model.folder import USERS
from raysys.platform.rows import read_rows
from raysys.training.epochs import batch_size

K = 20


def search_quality(model: Model, texts: list[str]) -> tuple[np.ndarray, float, np.ndarray]:
    """The items' vectors, recall@K against the exact search, and the normaliser's relative errors."""
    queries = model.loaded.network(texts).vectors
    vectors, bias = read_rows(model.loaded.saved.files / USERS, range(model.manifest.users), "vectors", "bias").values()
    exact, found = (
        VectorIndex(vectors, bias).search(torch.from_numpy(queries), K),
        model.loaded.shard.search(queries, K),
    )
    # Users with one history have one vector, so a hit is anyone who scores as well as the exact last.
    recall = (found.logits >= exact.logits.numpy()[:, -1:] - 1e-4).mean()
    return queries, float(recall), np.abs(np.expm1(found.log_sum - exact.log_sum.numpy()))


def main(
    out: Path,
    options: Annotated[list[str] | None, typer.Argument()] = None,
    users: int = 1_000_000,
    items: int = 10_000,
    likes: float = 5.6,
    posted: int = 0,
) -> None:
    if not (out / "truth.parquet").exists():
        write_population(out, users, items, likes)
    new, truth = pd.read_parquet(out / "new_items.parquet"), pd.read_parquet(out / "truth.parquet")
    fans = truth.groupby("item_id")["user_id"].agg(set)
    for stale in out.glob("posts.db*"):
        stale.unlink()
    started = time.monotonic()
    with PeakMemory() as memory:
        train(out / "log", out / "items.parquet", out / "model", ["--text-columns=title", *(options or [])])
        trained = time.monotonic() - started
        with served(out / "model", f"--database={out}/posts.db") as url:
            ready = time.monotonic() - started
            precision = served_precision(url, new[["item_id", "title"]], fans)
            rate, waits = posts_beside_lists(url, new["title"].tolist())
    model = raysys.load(out / "model")
    outcome, active = model.manifest.outcome, {user for _, user in sorted(model.loaded.shard.most_active(K))[-K:]}
    baseline = np.mean([len(active & liked) / K for liked in fans])
    steps = math.ceil(outcome.epochs[0].items / batch_size(model.settings.train.batch_size, outcome.epochs[0].items))
    print(
        f"{model.manifest.users:,} users, {model.manifest.items:,} items, {model.manifest.counts['rows read']:,} rows"
    )
    print(f"Trained after {trained:.0f} s, served after {ready:.0f} s, peak memory {memory.peak / 1e9:.1f} GB")
    print(f"A step: {1000 * np.median([epoch.seconds for epoch in outcome.epochs]) / steps:.1f} ms")
    print("User state a worker:", ", ".join(f"{it.user_state_bytes / 1e6:,.0f} MB" for it in outcome.workers))
    print(f"Model folder: {sum(model.manifest.files.values()) / 1e9:.2f} GB")
    print(f"Audience precision@{K}: {precision:.4f}; the most active users: {baseline:.4f}")

    print(f"Posts: {rate:.0f} items a second, beside lists that take {np.median(waits):.0f} ms")
    if posted:
        seconds, encoded, taken = start_with_posted(out / "model", out / "posts.db", posted)
        print(
            f"A start with {posted:,} posted items: {seconds:.0f} s, {encoded:.0f} texts encoded; a list {taken:.0f} ms"
        )
    print(f"An item, on disk and mapped: {stored_bytes(model) / model.manifest.items:,.0f} bytes")
    for where, taken in list_times(model).items():
        print(f"A list, {where or 'without a filter'}: {taken:.1f} ms")

    print("Milliseconds:", {name: round(it, 1) for name, it in recipe_times(model, new["title"].tolist()).items()})

    queries, recall, errors = search_quality(model, new["title"].tolist())
    each = iter(np.concatenate([queries, queries])[:, None])
    single = milliseconds(lambda: model.loaded.shard.search(next(each), K), len(queries))
    batched = milliseconds(lambda: model.loaded.shard.search(queries[:64], K), 5) / 64
    print(f"Search: {single:.1f} ms for one item, {batched:.2f} ms an item in batches of 64, recall@{K} {recall:.3f}")
    print(f"Normaliser's error: mean {errors.mean():.1%}, largest {errors.max():.1%}. Index: {outcome.indexes}")


if __name__ == "__main__":
    typer.run(main)
