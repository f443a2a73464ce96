"""An inverted-file index over 8-bit codes, for more users than a scan can serve in a few milliseconds."""

import math
from functools import cached_property
from typing import Any

import faiss
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raysys.index.quantised import scanning_index
from raysys.index.vectors import Hits, VectorIndex
from raysys.platform.locations import Location, drafted, fetched

RECALL = 0.97  # of the top 20, on the items that tune an index
TUNED_K = 20
TUNING_ITEMS = 128
RESCORED = 5  # candidates for each hit
SAMPLE, ROUGH_SAMPLE = 1 << 19, 1 << 15  # rows that stand for all in the normaliser
BIAS_SCALE = 8.0  # the bias is one more dimension, made small so that lists form by taste
SIMD_WIDTH = 16  # FAISS decodes this many dimensions at once


def widened(vectors: Tensor, last: Tensor) -> np.ndarray:
    """With one more dimension, and padding."""
    joined = torch.cat([vectors.float(), last[:, None]], 1)
    return pad(joined, (0, -joined.shape[1] % SIMD_WIDTH)).numpy()


class InvertedIndex(VectorIndex):
    def __init__(self, lists: Any, vectors: Tensor, bias: Tensor, first: int = 0, sampled: int = SAMPLE) -> None:
        """`lists` may hold more users than these, whose first is its row `first`."""
        super().__init__(vectors, bias)
        self.lists, self.first, self.deepest = lists, first, len(vectors) // (16 * RESCORED)
        self.sampled = sampled

    @cached_property
    def sample(self) -> VectorIndex:
        """Rows are in order of a hash, so the first ones are a fair sample."""
        return scanning_index(self.vectors[: self.sampled], self.bias[: self.sampled])

    @cached_property
    def rough(self) -> VectorIndex:
        return InvertedIndex(self.lists, self.vectors, self.bias, self.first, ROUGH_SAMPLE)

    def _shortcut(self, queries: Tensor, k: int) -> Hits:
        """Exact logits of the candidates that the lists give, and a log-sum-exp estimated from them and a sample."""
        rows = self._candidates(queries, RESCORED * k, self.lists.nprobe)
        logits = torch.stack(
            [self.bias[own].addmv_(self.vectors[own].float(), query) for query, own in zip(queries, rows, strict=True)]
        )
        sampled = self.sample.log_sum(queries)
        counted = (logits - sampled[:, None]).masked_fill(rows >= self.sampled, -torch.inf).exp().sum(1)
        rest = sampled + (1 - counted).clamp(min=0).log() + math.log(max(1, len(self.vectors) / self.sampled))
        top = logits.topk(k)
        return Hits(top.values, rows.gather(1, top.indices), torch.logaddexp(rest, logits.logsumexp(1)))

    def _candidates(self, queries: Tensor, count: int, probes: int) -> Tensor:
        own = faiss.IDSelectorRange(self.first, self.first + len(self.vectors), True)
        only = None if len(self.vectors) == self.lists.ntotal else own
        options = faiss.SearchParametersIVF(nprobe=probes, sel=only)  # type: ignore[call-arg]
        points = widened(queries, torch.full((len(queries),), BIAS_SCALE))
        found = torch.from_numpy(self.lists.search(points, count, params=options)[1])
        rows, short = found - self.first, found[:, -1] < 0
        if short.any():
            rows[short] = self._candidates(queries[short], count, 4 * probes)
        return rows

    def save(self, path: Location) -> None:
        with drafted(path) as draft:
            faiss.write_index(self.lists, str(draft))

    @classmethod
    def load(cls, path: Location, vectors: Tensor, bias: Tensor, first: int) -> InvertedIndex:
        with fetched(path) as file:
            return cls(faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC), vectors, bias, first)


def build_index(vectors: Tensor, bias: Tensor, items: Tensor) -> tuple[InvertedIndex | None, dict[str, float]]:
    """The index that probes the fewest lists for RECALL on some of `items`, and what was measured of it.

    There is none if it would have to probe so many that a scan is as fast.
    """
    training = widened(vectors[: 1 << 17], bias[: 1 << 17] / BIAS_SCALE)
    count, width = 2 ** round(math.log2(len(vectors)) / 2), training.shape[1]
    lists: Any = faiss.index_factory(width, f"IVF{count},SQ8", faiss.METRIC_INNER_PRODUCT)
    lists.by_residual, lists.cp.min_points_per_centroid = False, 1
    lists.train(training)
    # The codes' range must cover the rare users whose bias is largest, since they are the likeliest hits.
    extremes = torch.stack([bias.min(), bias.max()]) / BIAS_SCALE
    lists.sq.train(widened(torch.stack([vectors.amin(0), vectors.amax(0)]), extremes))
    for block, offsets in zip(vectors.split(1 << 18), bias.split(1 << 18), strict=True):
        lists.add(widened(block, offsets / BIAS_SCALE))

    index, queries = InvertedIndex(lists, vectors, bias), items[:: 1 + len(items) // TUNING_ITEMS]
    exact = index.exact_search(queries, TUNED_K)
    while lists.nprobe <= count // 8:
        found = index.search(queries, TUNED_K)
        # Users with one history have one vector, so a hit is anyone who scores as well as the exact last.
        recall = float((found.logits >= exact.logits[:, -1:] - 1e-4).float().mean())
        if recall >= RECALL:
            error = float((found.log_sum - exact.log_sum).expm1().abs().mean())
            return index, {"lists": count, "probes": lists.nprobe, "recall": recall, "normaliser_error": error}
        lists.nprobe += 1 + lists.nprobe // 2
    return None, {}
