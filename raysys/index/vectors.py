"""Top k by inner product, over users or items."""

from typing import NamedTuple

import torch
from torch import Tensor

from raysys.platform.ranges import slices

BLOCK_SCORES = 1 << 23
CACHED_SCORES = 1 << 17
DEEPENING = 4  # the factor by which a search goes deeper when too few of its hits were allowed


class Hits(NamedTuple):
    logits: Tensor  # [queries, k], best first; -inf once the allowed rows run out
    rows: Tensor  # [queries, k]
    log_sum: Tensor  # [queries], the log-sum-exp over every row, allowed or not


class VectorIndex:
    """Ranks rows by `queries @ vectors.T + bias`. This one is exact; a subclass adds a shortcut for small k."""

    deepest = 0  # the largest k for which the shortcut pays

    def __init__(self, vectors: Tensor, bias: Tensor | None = None) -> None:
        """`vectors` [rows, d] and `bias` [rows]."""
        self.vectors = vectors
        self.bias = torch.zeros(len(vectors), device=vectors.device) if bias is None else bias

    @property
    def rough(self) -> VectorIndex:
        """One that finds the same rows, and may be quicker for a rougher normaliser."""
        return self

    def search(self, queries: Tensor, k: int, allowed: Tensor | None = None) -> Hits:
        """The best k of the rows that are `allowed` [queries or 1, rows]."""
        depth = k if allowed is None else 2 * k
        while 0 < depth <= self.deepest:
            hits = self._shortcut(queries, depth)
            if allowed is None:
                return hits
            kept = allowed.expand(len(queries), -1).gather(1, hits.rows)
            if (kept.sum(1) >= k).all():
                kept &= kept.cumsum(1) <= k
                return Hits(hits.logits[kept].view(-1, k), hits.rows[kept].view(-1, k), hits.log_sum)
            depth *= DEEPENING
        return self.exact_search(queries, k, allowed)

    def log_sum(self, queries: Tensor) -> Tensor:
        """That of a search, alone. Its blocks stay in the cache."""
        blocks = slices(len(self.vectors), max(256, CACHED_SCORES // len(queries)))
        logits = (torch.addmm(self.bias[within], queries, self.vectors[within].float().T) for within in blocks)
        return torch.stack([block.logsumexp(1) for block in logits]).logsumexp(0)

    def exact_search(self, queries: Tensor, k: int, allowed: Tensor | None = None) -> Hits:
        """In float32, and in blocks so that memory stays level."""
        logits = queries.new_empty(len(queries), 0)
        rows = logits.long()
        log_sum = queries.new_full((len(queries),), -torch.inf)
        step = max(1024, BLOCK_SCORES // max(32, len(queries))) * (16 if queries.is_cuda else 1)
        for within in slices(len(self.vectors), step):
            block = torch.addmm(self.bias[within], queries, self.vectors[within].float().T)
            log_sum = torch.logaddexp(log_sum, block.logsumexp(1))
            if allowed is not None:
                block.masked_fill_(~allowed[:, within], -torch.inf)
            top = block.topk(min(k, block.shape[1]), sorted=False)
            logits, rows = torch.cat([logits, top.values], 1), torch.cat([rows, top.indices + within.start], 1)
            logits, kept = logits.topk(min(k, logits.shape[1]))
            rows = rows.gather(1, kept)
        return Hits(logits, rows, log_sum)

    def _shortcut(self, queries: Tensor, k: int) -> Hits:
        raise NotImplementedError
