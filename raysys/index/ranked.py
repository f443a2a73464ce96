"""The best of some scored rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad


class Ranked(NamedTuple):
    rows: Tensor  # [queries, k], best first
    scores: Tensor  # [queries, k]; -inf once the allowed rows run out

    @classmethod
    def empty(cls, queries: int, k: int) -> Ranked:
        return cls(torch.zeros(queries, k, dtype=torch.long), torch.full((queries, k), -torch.inf))

    @classmethod
    def best_of(cls, parts: Sequence[Ranked], k: int) -> Ranked:
        rows, scores = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        top = scores.topk(k)
        return cls(rows.gather(1, top.indices), top.values)

    def padded(self, k: int) -> Ranked:
        more = 0, k - self.rows.shape[1]
        return Ranked(pad(self.rows, more), pad(self.scores, more, value=-torch.inf))

    @property
    def listed(self) -> Tensor:
        """[queries, k]: False past a list's end."""
        return self.scores > -torch.inf


def top_k(scores: Tensor, allowed: Tensor, k: int) -> Ranked:
    """Of `scores` [queries, rows], which may be one row for all queries."""
    top = torch.where(allowed, scores, -torch.inf).topk(min(k, allowed.shape[1]))
    return Ranked(top.indices, top.values)
