"""One score from all the signals, on one scale for warm and cold items."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from raysys.platform.rows import Tensors, prefixed, under
from raysys.recommend import repeats
from raysys.recommend.candidates import Candidates

HIDDEN = 48
CHUNK = 1 << 13  # pairs whose hidden layer fits in the cache


class ScoringNetwork(nn.Module):
    """A linear term plus a small network."""

    centre: Tensor
    spread: Tensor

    def __init__(self, priors: Sequence[float], hidden: int = HIDDEN, level: float = 0.0) -> None:
        """It starts as the linear term alone, with the `priors` for weights."""
        super().__init__()
        signals, random = len(priors), torch.Generator().manual_seed(0)
        self.register_buffer("centre", torch.zeros(signals))
        self.register_buffer("spread", torch.ones(signals))
        self.linear = nn.Parameter(torch.tensor(priors))
        self.level = nn.Parameter(torch.tensor(level))
        self.inner = nn.Parameter(torch.randn(hidden, signals, generator=random) / signals**0.5 / 2)
        self.shift = nn.Parameter(torch.randn(hidden, generator=random) / 2)
        self.outer = nn.Parameter(torch.zeros(hidden))

    @classmethod
    def restored(cls, weights: Tensors) -> "ScoringNetwork":
        network = cls(weights["linear"].tolist(), len(weights["outer"]))
        network.load_state_dict(weights)
        return network.requires_grad_(False)

    def forward(self, signals: Tensor) -> Tensor:
        """[signals, ...] to [...]. Standardising is folded into the weights, which spares a pass over the signals.

        The hidden layer's tanh(z) is computed as 2 sigmoid(2z) - 1, which can be ten times as fast on a CPU.
        """
        inner = 2 * self.inner / self.spread
        shift = 2 * self.shift - inner @ self.centre
        linear = self.linear / self.spread
        level = self.level - linear @ self.centre - self.outer.sum()
        scores = []
        for chunk in signals.flatten(1).split(CHUNK, 1):
            hidden = torch.addmm(shift[:, None], inner, chunk).sigmoid_()
            scores.append(2 * self.outer[None] @ hidden + linear[None] @ chunk)
        return (torch.cat(scores, 1) + level).view(signals.shape[1:])


class SignalBlock(NamedTuple):
    """The signals of a batch's warm candidates, or of its cold ones."""

    columns: Tensor  # [m], among the candidates
    belongs: Tensor  # [users, m]: False where a column holds an item of the other kind
    signals: Tensor  # [signals, users, m]


def warm_and_cold(signals: Sequence[Tensor], candidates: Candidates, cold: Tensor) -> Iterator[SignalBlock]:
    """`signals` are [users, candidates] each, and `cold` is [items]."""
    for items in (~cold, cold):
        columns, belongs = candidates.within(items)
        stacked = torch.empty(len(signals), *belongs.shape)
        for signal, out in zip(signals, stacked, strict=True):
            torch.gather(signal, 1, columns.expand_as(out), out=out)
        yield SignalBlock(columns, belongs, stacked)


class Scorer(nn.Module):
    """A network for warm items and one for cold. One softmax over both trains them, which puts them on one scale.

    A third, `again`, corrects that score for the items that a user has had before.
    """

    def __init__(self, priors: Mapping[str, float]) -> None:
        super().__init__()
        self.signals = list(priors)
        self.warm, self.cold = ScoringNetwork(list(priors.values())), ScoringNetwork(list(priors.values()))
        self.again = ScoringNetwork(list(repeats.PRIORS.values()), level=repeats.LEVEL)
        self.requires_grad_(False)

    @property
    def networks(self) -> tuple[ScoringNetwork, ScoringNetwork]:
        return self.warm, self.cold

    def forward(self, signals: Sequence[Tensor], candidates: Candidates, cold: Tensor) -> Tensor:
        """[users, candidates]."""
        scores = torch.zeros(candidates.allowed.shape)
        for network, block in zip(self.networks, warm_and_cold(signals, candidates, cold), strict=True):
            own = torch.where(block.belongs, network(block.signals), 0)
            scores.scatter_add_(1, block.columns.expand_as(own), own)
        return scores

    def state(self) -> Tensors:
        """The weights, and each signal's place among them."""
        places = {name: torch.tensor(place) for place, name in enumerate(self.signals)}
        return self.state_dict() | prefixed("signals.", places)

    @classmethod
    def from_state(cls, state: Tensors) -> "Scorer":
        """A network that the state lacks stays at its priors."""
        places = {name: int(place) for name, place in under("signals.", state).items()}
        scorer = cls(dict.fromkeys(sorted(places, key=places.__getitem__), 0.0))
        for name in ("warm", "cold", "again"):
            if weights := under(f"{name}.", state):
                setattr(scorer, name, ScoringNetwork.restored(weights))
        return scorer
