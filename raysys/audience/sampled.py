"""The sampled softmax of Eq. 11. A step reads and writes only the rows that it drew, however many users there are."""

import torch
from torch import Tensor

from raysys.audience.vocabulary import Positives, distribution_loss
from raysys.platform.group import Group
from raysys.platform.rows import Tensors

POSITIVES = 64
# Adam also counts the many steps in which a row rests, which makes its moves about this much longer than Adagrad's.
RATE_FACTOR = 10.0


class SampledVocabulary:
    """Row-wise Adagrad keeps two numbers a user, and the vectors may be float16."""

    most_positives: int | None = POSITIVES

    def __init__(self, vectors: Tensor, bias: Tensor, proposal: Tensor, draws: int, *, learn_bias: bool) -> None:
        """Each step draws `draws` negatives, in proportion to `proposal` [users]."""
        self.vectors, self.bias, self.draws, self.learn_bias = vectors, bias, draws, learn_bias
        self.squares = bias.new_zeros(len(bias), 2)
        self.proposal = proposal / proposal.sum()
        self.cumulative = self.proposal.double().cumsum(0)

    def negatives(self) -> tuple[Tensor, Tensor]:
        """Distinct rows in order, and the log of each one's chance of being among them."""
        points = torch.rand(self.draws, dtype=torch.float64, device=self.bias.device).sort().values
        rows = torch.searchsorted(self.cumulative, points * self.cumulative[-1]).unique_consecutive()
        return rows, (-(self.draws * (-self.proposal[rows]).log1p()).expm1()).log()

    def loss(self, items: Tensor, positives: Positives, group: Group) -> Tensor:
        """The normaliser is an item's own positives, plus each other drawn user divided by their chance."""
        drawn, log_chance = self.negatives()
        self.rows, places = torch.cat([drawn, positives.users]).unique(return_inverse=True)
        self.table = torch.cat([self.vectors[self.rows].float(), self.bias[self.rows, None]], 1).requires_grad_()
        self.typical = positives.weights.square().mean().nan_to_num(1.0) * torch.stack(
            [items.detach().square().mean(), items.new_ones(())]
        )
        rivals, liked = (self.table.index_select(0, it) for it in places.split([len(drawn), len(positives.users)]))
        products = (items.index_select(0, positives.items) * liked[:, :-1]).sum(1)
        own = (positives.left_out(products) if positives.left_out else products) + liked[:, -1]
        logits = torch.addmm(rivals[:, -1] - log_chance, items, rivals[:, :-1].T)
        column = torch.searchsorted(drawn, positives.users).clamp(max=len(drawn) - 1)
        twice = drawn[column] == positives.users
        logits.data[positives.items[twice], column[twice]] = -1e4
        rest = logits.logsumexp(1)
        peak = rest.detach().scatter_reduce(0, positives.items, own.detach(), "amax")
        total = (rest - peak).exp().index_add(0, positives.items, (own - peak[positives.items]).exp())
        return distribution_loss(total.log() + peak, own, positives, group)

    @torch.no_grad()
    def update(self, rate: float) -> None:
        """Each sum of squares starts at a typical positive's, or a negative's faint push would move a row as far."""
        assert self.table.grad is not None
        vectors, bias = self.table.grad[:, :-1], self.table.grad[:, -1]
        squares = self.squares[self.rows] + torch.stack([vectors.square().mean(1), bias.square()], 1)
        steps = RATE_FACTOR * rate * (squares + self.typical + 1e-30).rsqrt()
        self.squares[self.rows] = squares
        self.vectors[self.rows] = self.table[:, :-1].addcmul(vectors, steps[:, :1], value=-1).to(self.vectors.dtype)
        if self.learn_bias:
            self.bias[self.rows] = self.table[:, -1] - bias * steps[:, 1]

    def state(self) -> Tensors:
        return {"vectors": self.vectors, "bias": self.bias, "squares": self.squares}

    def restore(self, state: Tensors, steps: int) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
