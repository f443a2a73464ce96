"""One worker's rows of the user vocabulary (Eq. 6), and the losses that train it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from raysys.group import Group


class Positives(NamedTuple):
    """The pairs of a batch whose user this worker owns."""

    items: Tensor  # position in the batch
    users: Tensor  # row within this worker's vocabulary
    weights: Tensor  # over all workers they sum to 1


class Vocabulary(nn.Module):
    def __init__(self, vectors: Tensor, bias: Tensor, *, learn_bias: bool) -> None:
        super().__init__()
        self.vectors = nn.Parameter(vectors)
        self.bias = nn.Parameter(bias, requires_grad=learn_bias)

    def forward(self, items: Tensor) -> Tensor:
        """Logits [items, this worker's users] of item vectors [items, width]."""
        return torch.addmm(self.bias, items, self.vectors.T)


def pair_weights(weights: Tensor, totals: Tensor, items: Tensor, power: float) -> Tensor:
    """Each pair's part of the loss. An item counts as `totals[item] ** power`, shared among its users."""
    importance = totals**power
    return weights * (importance / totals / importance.sum())[items]


def distribution_loss(logits: Tensor, positives: Positives, group: Group) -> Tensor:
    """This worker's part of Eq. 11-12, from its logits [items, its users]. Only [items] numbers cross workers."""
    log_sum = group.stack(logits.logsumexp(1)).logsumexp(0)
    return (log_sum[positives.items] - logits[positives.items, positives.users]) @ positives.weights


def guiding_loss(vectors: Tensor, teacher: Tensor, items: int) -> Tensor:
    """This worker's part of Eq. 13, as a mean over the batch's `items` and over the width."""
    return (vectors - teacher).square().sum() / (items * vectors.shape[1])
