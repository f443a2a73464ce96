"""The shard search on a trained model's users, beside FAISS flat and float32 matmul + topk.

    python -m benchmarks.memory build/big --users 2000000 --workers 1 --epochs 2
    python -m benchmarks.search build/big/model

Our times include the normaliser and the users' ids. The peers find only the top rows, and get the bias as one more
dimension. Everything runs on all cores, one contestant at a time.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import torch
import typer
from ray import serve

import raysys
from benchmarks.timing import milliseconds
from raysys.search.exact import exact_search

K = 20


def peers(table: torch.Tensor, index: faiss.Index, queries: np.ndarray) -> Iterator[tuple[str, Callable[[], object]]]:
    def flat(threshold: int, block: int) -> object:
        faiss.cvar.distance_compute_blas_threshold, faiss.cvar.distance_compute_blas_database_bs = threshold, block
        return index.search(queries, K)

    for threshold, block in ((2**30, 1024), (1, 1024), (1, 4096), (1, 16384)):
        yield "FAISS", partial(flat, threshold, block)
    yield "matmul", lambda: (torch.from_numpy(queries) @ table.T).topk(K)
    yield "matmul", lambda: torch.from_numpy(queries @ table.numpy().T).topk(K)
    yield "matmul", lambda: [(torch.from_numpy(queries) @ block.T).topk(K) for block in table.split(1 << 15)]


def main(folder: Path) -> None:
    model = raysys.load(folder)
    shard, vectors = model.shard, model.catalogue.tensors["vectors"]
    queries = vectors[torch.randperm(len(vectors), generator=torch.Generator().manual_seed(0))[:512]]
    exact, found = exact_search(queries, shard.vectors, shard.bias, K), shard.search(queries.numpy(), K)
    # Users with the same history have the same vector, so a hit is any user who scores as well as the exact 20th.
    rows = torch.from_numpy(shard.positions.get_indexer(found.ids.ravel()).reshape(found.ids.shape))
    logits = (shard.vectors[rows] * queries[:, None]).sum(2) + shard.bias[rows]
    recall = (logits >= exact.logits[:, -1:] - 1e-4).float().mean()
    del shard.positions
    error = np.abs(np.expm1(found.log_sum - exact.log_sum.numpy()))
    print(f"{len(shard.rows):,} users of width {vectors.shape[1]}, {len(queries)} queries: recall@{K} {recall:.4f}")
    print(f"Normaliser's error: mean {error.mean():.2%}, largest {error.max():.2%}")

    table = torch.cat([shard.vectors, shard.bias[:, None]], 1)
    flat = faiss.IndexFlatIP(table.shape[1])
    flat.add(table.numpy())
    times: dict[int, dict[str, float]] = {1: {}, 64: {}}

    def rotating(search: Callable[[np.ndarray], object], batch: int) -> Callable[[], object]:
        batches = iter(queries.split(batch) * 8)
        return lambda: search(next(batches).numpy())

    for batch, row in times.items():
        for name, call in peers(table, flat, np.pad(queries[:batch].numpy(), ((0, 0), (0, 1)), constant_values=1)):
            row[name] = min(row.get(name, np.inf), milliseconds(call, 5))
        row["in process"] = milliseconds(rotating(partial(shard.search, k=K), batch), 40)
    with raysys.serve(folder, port=0):
        handle = serve.get_deployment_handle("shard-0", "raysys")
        for batch, row in times.items():
            row["through Serve"] = milliseconds(
                rotating(lambda items: handle.search.remote(items, K, False).result(), batch), 40
            )
    for batch, row in times.items():
        peer = min(row["FAISS"], row["matmul"])
        print(f"Batch {batch}:", ", ".join(f"{name} {ms:.1f} ms ({peer / ms:.1f}x)" for name, ms in row.items()))


if __name__ == "__main__":
    typer.run(main)
