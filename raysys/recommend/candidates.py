"""The items that are scored for each user of a batch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from scipy import sparse
from torch import Tensor

from raysys.index.entries import largest_entries
from raysys.index.ranked import Ranked, top_k

FUSION_OFFSET = 60


class Candidates(NamedTuple):
    allowed: Tensor  # [users, n]; False for padding, and for what a user may not be shown
    rows: Tensor | None = None  # [users, n]; with None, every item in order of row
    proposed: Mapping[str, Ranked] = {}  # by each retriever

    @classmethod
    def union(cls, retrievers: Sequence[str], found: Ranked, items: int) -> Candidates:
        """Every item that was `found` [users, retrievers, depth] once, in order of reciprocal rank fusion."""
        proposed = {name: Ranked(found.rows[:, it], found.scores[:, it]) for it, name in enumerate(retrievers)}
        rows, votes = found.rows.flatten(1), found.listed / (FUSION_OFFSET + torch.arange(found.rows.shape[2]))
        users = torch.arange(len(rows)).repeat_interleave(rows.shape[1])
        entries = sparse.coo_array((votes.ravel().numpy(), (users.numpy(), rows.ravel().numpy())), (len(rows), items))
        fused = largest_entries(entries, rows.shape[1])
        longest = max(1, int(fused.listed.sum(1).max()))
        return cls(fused.listed[:, :longest], fused.rows[:, :longest].contiguous(), proposed)

    @property
    def row_numbers(self) -> Tensor:
        """`rows`, or [1, items] for every item."""
        return torch.arange(self.allowed.shape[1])[None] if self.rows is None else self.rows

    def pick(self, values: Tensor) -> Tensor:
        """[users, n], from values [users, items] of all items."""
        return values if self.rows is None else values.gather(1, self.rows)

    def best(self, scores: Tensor, k: int) -> Ranked:
        """[users, k], by catalogue row."""
        top = top_k(scores, self.allowed, k)
        return top if self.rows is None else Ranked(self.rows.gather(1, top.rows), top.scores).padded(k)

    def in_order(self, k: int) -> Ranked:
        """The first k, as the retrievers alone would rank them."""
        return self.best(-torch.arange(self.allowed.shape[1], dtype=torch.float32), k)
