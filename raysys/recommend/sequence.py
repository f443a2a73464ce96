"""A causal transformer over a user's likes (SASRec; Kang and McAuley, 2018), whose items are read from their text."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from raysys.platform.dropout import dropout
from raysys.platform.rows import Tensors

LENGTH = 48  # the most likes that it reads
WIDTH = 128
HEADS = 4
LAYERS = 1
DROPOUT = 0.3
START = -1  # in place of an item, before a user's first like


class Sequences(NamedTuple):
    """Rows of likes, oldest first, each [rows, places]. One row may hold several users, one after another."""

    items: Tensor  # catalogue rows, or START
    users: Tensor  # any number that tells a row's users apart
    in_basket: Tensor  # whether what is asked for came at the same time as this like, and not later


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mixing = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention, self.attended = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        """[rows, places, WIDTH], with the `attention_bias`."""
        heads = self.attention(self.before_attention(states)).unflatten(2, (3, HEADS, -1))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        # On rows this short, the backward pass of torch's fused attention is several times slower.
        weights = torch.add(bias, queries @ keys.mT, alpha=keys.shape[-1] ** -0.5).softmax(-1)
        attended = (weights @ values).transpose(1, 2).flatten(2)
        states = states + dropout(self.attended(attended), DROPOUT, self.training)
        return states + dropout(self.narrow(gelu(self.widen(self.before_mixing(states)))), DROPOUT, self.training)


class SequenceModel(nn.Module):
    def __init__(self, text_width: int) -> None:
        super().__init__()
        self.from_text = nn.Linear(text_width, WIDTH, bias=False)
        nn.init.normal_(self.from_text.weight, std=WIDTH**-0.5)
        self.start, self.basket = nn.Parameter(torch.randn(WIDTH) / WIDTH**0.5), nn.Parameter(torch.zeros(WIDTH))
        self.first_norm, self.last_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        nn.init.constant_(self.last_norm.weight, 0.5)

    @classmethod
    def restored(cls, weights: Tensors) -> SequenceModel:
        with torch.device("meta"):
            network = cls(weights["from_text.weight"].shape[1])
        network.load_state_dict(weights, assign=True)
        return network.eval().requires_grad_(False)

    def forward(self, sequences: Sequences, vectors: Tensor) -> Tensor:
        """The state after each like, from the items' `vectors`; both are [rows, places, WIDTH]."""
        vectors = torch.where(sequences.items[..., None] == START, self.start, vectors)
        states = self.first_norm(vectors + sequences.in_basket[..., None] * self.basket)
        states, bias = dropout(states, DROPOUT, self.training), attention_bias(sequences.users)
        for block in self.blocks:
            states = block(states, bias)
        return self.last_norm(states)


def attention_bias(users: Tensor) -> Tensor:
    """[rows, HEADS, places, places]. A like sees its user's earlier ones, which fade at each head's rate (ALiBi)."""
    places = torch.arange(users.shape[1], device=users.device)
    back = places[:, None] - places
    fading = -back * 0.25 ** torch.arange(HEADS, device=users.device)[:, None, None]
    is_visible = (users[:, :, None] == users[:, None, :]) & (back >= 0)
    return torch.where(is_visible[:, None], fading, -torch.inf)
