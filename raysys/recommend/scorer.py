"""One score from all the signals, for any user and on one scale for warm and cold items."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from raysys.platform.rows import Tensors, prefixed, under
from raysys.recommend import repeats
from raysys.recommend.signals import SCREENED

HIDDEN = 48
CHUNK = 1 << 13  # pairs whose hidden layer fits in the cache


class ScoringNetwork(nn.Module):
    """A linear term plus a small network. The last signal says how cold the item is, which weighs another term."""

    centre: Tensor
    spread: Tensor

    def __init__(self, priors: Sequence[float], hidden: int = HIDDEN, level: float = 0.0) -> None:
        """It starts as the linear term alone, with the `priors` for weights."""
        super().__init__()
        signals, random = len(priors), torch.Generator().manual_seed(0)
        self.register_buffer("centre", torch.zeros(signals))
        self.register_buffer("spread", torch.ones(signals))
        self.linear = nn.Parameter(torch.tensor(priors))
        self.if_cold = nn.Parameter(torch.zeros(signals))
        self.level = nn.Parameter(torch.tensor(level))
        self.inner = nn.Parameter(torch.randn(hidden, signals, generator=random) / signals**0.5 / 2)
        self.shift = nn.Parameter(torch.randn(hidden, generator=random) / 2)
        self.outer = nn.Parameter(torch.zeros(hidden))
        self.requires_grad_(False)

    @classmethod
    def restored(cls, weights: Tensors) -> ScoringNetwork:
        network = cls(weights["linear"].tolist(), len(weights["outer"]))
        network.load_state_dict(weights)
        return network

    def forward(self, signals: Tensor) -> Tensor:
        """[signals, ...] to [...]. Standardising is folded into the weights, which spares a pass over the signals.

        The hidden layer's tanh(z) is computed as 2 sigmoid(2z) - 1, which can be ten times as fast on a CPU.
        """
        inner, linear = 2 * self.inner / self.spread, torch.stack([self.linear, self.if_cold]) / self.spread
        shift, levels = 2 * self.shift - inner @ self.centre, -linear @ self.centre
        scores = []
        for chunk in signals.flatten(1).split(CHUNK, 1):
            hidden = torch.addmm(shift[:, None], inner, chunk).sigmoid_()
            of_any, of_cold = torch.addmm(levels[:, None], linear, chunk)
            scores.append(2 * self.outer[None] @ hidden + of_any + of_cold * chunk[-1])
        return (torch.cat(scores, 1) + (self.level - self.outer.sum())).view(signals.shape[1:])

    def linear_term(self, signals: Sequence[Tensor]) -> Tensor:
        """`forward` without hidden units, of signals [users, items] that need not be copied into one tensor."""
        cold, weights = signals[-1][0], torch.stack([self.linear, self.if_cold]) / self.spread
        by_item = weights.T @ torch.stack([torch.ones_like(cold), cold])
        total = (self.level - self.centre @ by_item).repeat(len(signals[0]), 1)
        for signal, weight in zip(signals, by_item, strict=True):
            total.addcmul_(signal, weight)
        return total


class Scorer(nn.Module):
    """`again` corrects the score of the items that a user has had before.

    The `screen` is a linear estimate of the score from the `screened` signals, which picks the items that get one.
    """

    screen: ScoringNetwork | None

    def __init__(self, priors: Mapping[str, float]) -> None:
        super().__init__()
        self.signals, self.network = list(priors), ScoringNetwork(list(priors.values()))
        self.again = ScoringNetwork(list(repeats.PRIORS.values()), level=repeats.LEVEL)
        self.screened, self.screen = [name for name in priors if name in SCREENED], None

    def state(self) -> Tensors:
        """The weights, and each signal's place among them."""
        places = {name: torch.tensor(place) for place, name in enumerate(self.signals)}
        screened = {name: places[name].clone() for name in self.screened}
        return self.state_dict() | prefixed("signals.", places) | prefixed("screened.", screened)

    @classmethod
    def from_state(cls, state: Tensors) -> Scorer:
        """Without weights for repeats, those stay at their priors."""
        places = {name: int(place) for name, place in under("signals.", state).items()}
        scorer = cls(dict.fromkeys(sorted(places, key=places.__getitem__), 0.0))
        scorer.network = ScoringNetwork.restored(under("network.", state))
        if again := under("again.", state):
            scorer.again = ScoringNetwork.restored(again)
        if screen := under("screen.", state):
            scorer.screened = sorted(under("screened.", state), key=places.__getitem__)
            scorer.screen = ScoringNetwork.restored(screen)
        return scorer
