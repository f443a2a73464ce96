"""One worker's rows of the user vocabulary (Eq. 6), and the losses that train it."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from raysys.audience.leave_out import LeftOut
from raysys.platform.group import Group
from raysys.platform.rows import Tensors

MOMENTS = ("exp_avg", "exp_avg_sq")


class Positives(NamedTuple):
    """The pairs of a batch whose user this worker owns."""

    items: Tensor  # position in the batch
    users: Tensor  # row within this worker's vocabulary
    weights: Tensor  # over all workers they sum to 1
    left_out: LeftOut | None = None


class Vocabulary(Protocol):
    """A vector and a bias for each user, with their optimiser."""

    vectors: Tensor
    most_positives: int | None  # of one item in one step

    def loss(self, items: Tensor, positives: Positives, group: Group) -> Tensor:
        """This worker's part of Eq. 11-12, for item vectors [items, width]."""

    def update(self, rate: float) -> None:
        """Follow the gradient of the last loss."""

    def state(self) -> Tensors:
        """`vectors`, `bias` and the optimiser's state, one row a user."""

    def restore(self, state: Tensors, steps: int) -> None: ...


class FullVocabulary:
    """A softmax over every user, and Adam."""

    most_positives: int | None = None

    def __init__(self, vectors: Tensor, bias: Tensor, *, learn_bias: bool) -> None:
        self.vectors, self.bias = vectors.requires_grad_(), bias.requires_grad_(learn_bias)
        self.trained = {"vectors": vectors} | ({"bias": bias} if learn_bias else {})
        self.optimiser = torch.optim.AdamW(self.trained.values(), weight_decay=0.0, fused=True)

    def loss(self, items: Tensor, positives: Positives, group: Group) -> Tensor:
        logits = torch.addmm(self.bias, items, self.vectors.T)
        liked = logits[positives.items, positives.users]
        if positives.left_out:
            bias = self.bias[positives.users]
            logits[positives.items, positives.users] = liked = positives.left_out(liked - bias) + bias
        return distribution_loss(logits.logsumexp(1), liked, positives, group)

    def update(self, rate: float) -> None:
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        self.optimiser.zero_grad()

    def state(self) -> Tensors:
        states = ((name, self.optimiser.state[tensor]) for name, tensor in self.trained.items())
        moments = {f"{key}.{name}": state[key] for name, state in states if state for key in MOMENTS}
        return {"vectors": self.vectors, "bias": self.bias} | moments

    def restore(self, state: Tensors, steps: int) -> None:
        self.vectors.data.copy_(state["vectors"])
        self.bias.data.copy_(state["bias"])
        for name, tensor in self.trained.items():
            moments = {key: state[f"{key}.{name}"].to(tensor.device, copy=True) for key in MOMENTS}
            self.optimiser.state[tensor] = moments | {"step": torch.tensor(float(steps), device=tensor.device)}


def pair_weights(weights: Tensor, totals: Tensor, items: Tensor, power: float) -> Tensor:
    """Each pair's part of the loss. An item counts as `totals[item] ** power`, shared among its users."""
    importance = totals**power
    return weights * (importance / totals / importance.sum())[items]


def distribution_loss(log_sum: Tensor, liked: Tensor, positives: Positives, group: Group) -> Tensor:
    """This worker's part of Eq. 11-12, from its users' log-sum-exp [items] and its positives' logits [pairs].

    Only [items] numbers cross workers.
    """
    return (group.stack(log_sum).logsumexp(0)[positives.items] - liked) @ positives.weights


def guiding_loss(vectors: Tensor, teacher: Tensor, items: int) -> Tensor:
    """This worker's part of Eq. 13, as a mean over the batch's `items` and over the width."""
    return (vectors - teacher).square().sum() / (items * vectors.shape[1])
