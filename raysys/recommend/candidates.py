"""The items that are scored for each user of a batch."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.index.ranked import Ranked, top_k
from raysys.recommend.context import UserContext

FUSION_OFFSET = 60


class Candidates(NamedTuple):
    allowed: Tensor  # [users, n]; False for padding, and for what a user may not be shown
    rows: Tensor | None = None  # [users, n]; with None, every item in order of row
    proposed: Mapping[str, Ranked] = {}  # by each retriever

    @classmethod
    def union(cls, proposed: Mapping[str, Ranked], items: int) -> Candidates:
        """Every proposed item once, in order of reciprocal rank fusion."""
        lists = list(proposed.values())
        fused = torch.zeros(len(lists[0].rows), items)
        for ranked in lists:
            fused.scatter_add_(1, ranked.rows, ranked.listed / (FUSION_OFFSET + torch.arange(ranked.rows.shape[1])))
        top = fused.topk(min(items, sum(ranked.rows.shape[1] for ranked in lists)))
        return cls(top.values > 0, top.indices, proposed)

    def pick(self, values: Tensor) -> Tensor:
        """[users, n], from values of all items: [users, items], or [items] if they are the same for all users."""
        values = values.expand(len(self.allowed), -1)
        return values if self.rows is None else values.gather(1, self.rows)

    def best(self, scores: Tensor, k: int) -> Ranked:
        """By catalogue row."""
        top = top_k(scores, self.allowed, k)
        return top if self.rows is None else Ranked(self.rows.gather(1, top.rows), top.scores)

    def in_order(self, k: int) -> Ranked:
        """The first k, as the retrievers alone would rank them."""
        return self.best(-torch.arange(self.allowed.shape[1], dtype=torch.float32), k)


def not_met(users: UserContext, admitted: Tensor) -> Tensor:
    """[users, items]: the `admitted` [items] that are new to each user."""
    allowed = admitted.repeat(len(users), 1)
    allowed.numpy()[users.history.nonzero()] = False
    return allowed
