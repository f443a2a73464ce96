"""The search that a shard serves, over 2 million trained vectors, beside FAISS flat and float32 matmul + topk.

Our times include the normaliser and the users' ids. The peers find only the top rows, and get the bias as one more
dimension.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import faiss
import numpy as np
import torch

import raysys
from benchmarks.scale import K, search_quality
from benchmarks.speed.machine import share_of_limits
from benchmarks.speed.setting import Result, Setting
from benchmarks.timing import milliseconds
from raysys.model.folder import USERS
from raysys.platform.rows import read_rows


def peers(table: torch.Tensor, index: faiss.Index, queries: np.ndarray) -> Iterator[tuple[str, Callable[[], object]]]:
    def flat(threshold: int, block: int) -> object:
        faiss.cvar.distance_compute_blas_threshold, faiss.cvar.distance_compute_blas_database_bs = threshold, block
        return index.search(queries, K)

    for threshold, block in ((2**30, 1024), (1, 1024), (1, 4096), (1, 16384)):
        yield "FAISS", partial(flat, threshold, block)
    yield "matmul", lambda: (torch.from_numpy(queries) @ table.T).topk(K)
    yield "matmul", lambda: torch.from_numpy(queries @ table.numpy().T).topk(K)
    yield "matmul", lambda: [(torch.from_numpy(queries) @ block.T).topk(K) for block in table.split(1 << 15)]


def compare(setting: Setting) -> list[Result]:
    model, results = raysys.load(setting.large_model()), []
    queries, recall, errors = search_quality(model, setting.titles(512))
    assert recall >= 0.999, recall
    vectors, bias = read_rows(model.folder / USERS, range(model.manifest.users), "vectors", "bias").values()
    table, flat = torch.cat([vectors, bias[:, None]], 1), faiss.IndexFlatIP(vectors.shape[1] + 1)
    flat.add(table.numpy())
    for size in (1, 64):
        times: dict[str, float] = {}
        for name, call in peers(table, flat, np.pad(queries[:size], ((0, 0), (0, 1)), constant_values=1)):
            times[name] = min(times.get(name, np.inf), round(milliseconds(call, 5), 1))
        batches = cycle(np.split(queries, len(queries) // size))
        ours = milliseconds(lambda: model.loaded.shard.search(next(batches), K), 40)  # noqa: B023
        details: dict[str, object] = times | {
            "recall": round(recall, 4),
            "largest normaliser error": round(float(errors.max()), 4),
        }
        details |= share_of_limits(ours, vectors.numel(), 2 * size * vectors.numel())
        results.append(Result(f"search_{size}", ours, min(times.values()), "ms", details))
    return results
