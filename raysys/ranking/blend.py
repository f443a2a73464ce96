"""One score from all the signals, on one scale for warm and cold items, fitted on validation rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

HIDDEN = 16
CHUNK = 1 << 15  # pairs whose hidden layer fits in the cache
USERS_A_STEP = 256
RATE = 0.04
PULL = 8.0  # the precision of a Gaussian prior on the weights; it fades as users are added


class Examples(NamedTuple):
    """For each user, some items of one slate."""

    signals: Tensor  # [signals, users, candidates]
    log_counts: Tensor  # [users, candidates]: how many items a candidate stands for; -inf for none
    liked: Tensor  # [users, candidates]


class Scorer(nn.Module):
    """A linear term plus a small network."""

    centre: Tensor
    spread: Tensor

    def __init__(self, signals: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(signals))
        self.register_buffer("spread", torch.ones(signals))
        self.linear = nn.Parameter(torch.zeros(signals))
        self.level = nn.Parameter(torch.zeros(()))
        self.inner = nn.Parameter(torch.randn(HIDDEN, signals) / signals**0.5 / 2)
        self.shift = nn.Parameter(torch.randn(HIDDEN) / 2)
        self.outer = nn.Parameter(torch.zeros(HIDDEN))

    def forward(self, signals: Tensor) -> Tensor:
        """[signals, ...] to [...]. Standardising is folded into the weights, which spares a pass over the signals.

        The hidden layer's tanh(z) is computed as 2 sigmoid(2z) - 1, which can be ten times as fast on a CPU.
        """
        inner, linear = 2 * self.inner / self.spread, self.linear / self.spread
        shift, level = 2 * self.shift - inner @ self.centre, self.level - linear @ self.centre - self.outer.sum()
        scores = [
            2 * self.outer[None] @ torch.addmm(shift[:, None], inner, chunk).sigmoid_() + linear[None] @ chunk
            for chunk in signals.flatten(1).split(CHUNK, 1)
        ]
        return (torch.cat(scores, 1) + level).view(signals.shape[1:])


class Blend(nn.ModuleList):
    """A scorer for each slate. One softmax over all slates trains them, which is what puts them on one scale."""

    def __init__(self, slates: int, signals: int) -> None:
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            super().__init__(Scorer(signals) for _ in range(slates))


def fit_blend(examples: Sequence[Examples], prior: Tensor, seed: int, steps: int) -> Blend:
    """Maximise each user's mean log-probability of their held-out likes. With few users it stays near `prior`."""
    blend = Blend(len(examples), len(prior))
    scorers: list[Scorer] = list(blend)  # type: ignore[arg-type]
    for scorer, (signals, log_counts, _) in zip(scorers, examples, strict=True):
        real = signals[:, log_counts > -torch.inf]
        if real.shape[1] > 1:
            spread = real.std(1)
            scorer.centre, scorer.spread = real.mean(1), torch.where(spread > 1e-4, spread, torch.inf)
        scorer.linear.data.copy_(prior)
    log_counts = torch.cat([slate.log_counts for slate in examples], 1).clamp(min=-1e4)
    liked = torch.cat([slate.liked for slate in examples], 1)
    target = liked / liked.sum(1, keepdim=True).clamp(min=1)

    optimiser = torch.optim.Adam(blend.parameters(), fused=True)
    random = torch.Generator().manual_seed(seed)
    for step in range(steps if len(target) else 0):
        users = torch.randperm(len(target), generator=random)[:USERS_A_STEP]
        scores = torch.cat(
            [scorer(slate.signals[:, users]) for scorer, slate in zip(scorers, examples, strict=True)], 1
        )
        loss = -((scores + log_counts[users]).log_softmax(1) * target[users]).sum(1).mean()
        penalty = sum(
            (scorer.linear - prior).square().sum()
            + scorer.inner.square().sum()
            + scorer.outer.square().sum()
            + scorer.level.square() / 16
            for scorer in scorers
        )
        optimiser.zero_grad()
        (loss + PULL / 2 * penalty / len(target)).backward()
        optimiser.param_groups[0]["lr"] = RATE * (1 - step / steps)
        optimiser.step()
    return blend.requires_grad_(False)
