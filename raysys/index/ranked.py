"""The best of some scored rows."""

from typing import NamedTuple

import torch
from torch import Tensor


class Ranked(NamedTuple):
    rows: Tensor  # [queries, k], best first
    scores: Tensor  # [queries, k]; -inf once the allowed rows run out

    @property
    def listed(self) -> Tensor:
        """[queries, k]: False past a list's end."""
        return self.scores > -torch.inf


def top_k(scores: Tensor, allowed: Tensor, k: int) -> Ranked:
    """Of `scores` [queries, rows], which may be one row for all queries."""
    top = torch.where(allowed, scores, -torch.inf).topk(min(k, allowed.shape[1]))
    return Ranked(top.indices, top.values)
