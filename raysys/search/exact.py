"""Float32 search, in blocks so that memory stays level."""

from typing import NamedTuple

import torch
from torch import Tensor

BLOCK_SCORES = 1 << 23


class Hits(NamedTuple):
    """One shard's answer to a batch of queries."""

    logits: Tensor  # [queries, k], best first
    rows: Tensor  # [queries, k], within the shard
    log_sum: Tensor  # [queries], log-sum-exp over every row of the shard


def exact_search(queries: Tensor, vectors: Tensor, bias: Tensor, k: int) -> Hits:
    """The top k of `queries @ vectors.T + bias`; queries [q, d], vectors [n, d], bias [n]."""
    logits = queries.new_empty(len(queries), 0)
    rows = logits.long()
    log_sum = queries.new_full((len(queries),), -torch.inf)
    step = max(1024, BLOCK_SCORES // max(32, len(queries))) * (16 if queries.is_cuda else 1)
    for start in range(0, len(vectors), step):
        block = torch.addmm(bias[start : start + step], queries, vectors[start : start + step].float().T)
        log_sum = torch.logaddexp(log_sum, block.logsumexp(1))
        top = block.topk(min(k, block.shape[1]), sorted=False)
        logits, rows = torch.cat([logits, top.values], 1), torch.cat([rows, top.indices + start], 1)
        logits, kept = logits.topk(min(k, logits.shape[1]))
        rows = rows.gather(1, kept)
    return Hits(logits, rows, log_sum)
