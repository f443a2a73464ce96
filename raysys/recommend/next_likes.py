"""A small network from the terms of a user's profile and their last few likes to what they like next."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag

from raysys.platform.dropout import dropout
from raysys.platform.rows import Tensors

SHOWN = 8  # the most likes that it reads
EARLY = 12  # a user is new for about this many likes
WIDTH = 128
DROPOUT = 0.5
BY_ITEM = ("liked", "wanted", "bias")  # the weights with a row for each slot
SOFTMAX_ITEMS = 4096  # beyond, the normaliser is sampled


def lateness_after(likes: np.ndarray) -> Tensor:
    """[users, 1]. It tells a seasoned user's moment from a new user's, for which it is 0."""
    return torch.from_numpy(likes / EARLY).float().clamp(min=1).log()[:, None]


class NextLikes(nn.Module):
    """It knows items by their `Slots`."""

    def __init__(self, items: int, attributes: int) -> None:
        super().__init__()
        self.liked = nn.Parameter(0.05 * torch.randn(items, WIDTH))
        self.recency = nn.Parameter(0.8 ** torch.arange(SHOWN)[:, None].repeat(1, WIDTH))
        self.attributes = nn.Parameter(0.01 * torch.randn(attributes, WIDTH))
        self.count = nn.Parameter(0.05 * torch.randn(SHOWN + 1, WIDTH))
        self.lateness = nn.Parameter(torch.zeros(WIDTH))
        self.mix = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.wanted = nn.Parameter(0.05 * torch.randn(items, WIDTH))
        self.bias = nn.Parameter(torch.zeros(items))

    @classmethod
    def restored(cls, weights: Tensors) -> NextLikes:
        """It uses the `weights` where they lie."""
        network = cls(items=0, attributes=0)
        for name, parameter in network.named_parameters():
            parameter.data = weights[name]
        return network.eval().requires_grad_(False)

    def state(
        self, shown: Tensor, attributes: sparse.csr_array, lateness: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """[users, WIDTH] from item rows [users, SHOWN], newest first and padded with -1.

        `weights` [users, SHOWN] make some likes count for more than others.
        """
        known = shown >= 0
        count = known.sum(1)
        likes = dropout(embedding(shown.clamp(min=0), self.liked), DROPOUT, self.training) * self.recency
        weighted = likes * (known if weights is None else weights)[..., None]
        history = weighted.sum(1) / count.clamp(min=1).sqrt()[:, None]
        terms, starts = (torch.tensor(it, dtype=torch.long) for it in (attributes.indices, attributes.indptr[:-1]))
        person = embedding_bag(terms, self.attributes, starts, mode="sum") + embedding(count, self.count)
        person = person + lateness * self.lateness
        return dropout(history + person + self.mix(torch.cat([history, person], 1)), DROPOUT, self.training)

    def forward(self, shown: Tensor, attributes: sparse.csr_array, lateness: Tensor, weights: Tensor) -> Tensor:
        """Log-probabilities [users, items]."""
        return torch.addmm(self.bias, self.state(shown, attributes, lateness, weights), self.wanted.T).log_softmax(1)

    def log_probabilities(self, state: Tensor, items: Tensor, proposal: Tensor) -> Tensor:
        """Of `items` [users, n]. In a large catalogue the normaliser is estimated from draws from `proposal`."""
        if len(self.bias) <= SOFTMAX_ITEMS:
            return torch.addmm(self.bias, state, self.wanted.T).log_softmax(1).gather(1, items)
        drawn = torch.multinomial(proposal, SOFTMAX_ITEMS // 2, replacement=True)
        correction = (len(drawn) * proposal[drawn]).log()
        rivals = torch.addmm(self.bias[drawn] - correction, state, embedding(drawn, self.wanted).T)
        own_bias = self.bias.gather(0, items.ravel()).view_as(items)
        own = (embedding(items, self.wanted) * state[:, None]).sum(2) + own_bias
        return own - torch.logaddexp(own, rivals.logsumexp(1, keepdim=True))
