"""Judging a like by the user's other likes.

Users start at the mean of their items, so an item's own users match it before anything is learned. A network that is
rewarded for that learns nothing about which items are liked together, and least from users with few likes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

PAIRS_AT_ONCE = 1 << 15


class LeftOut(NamedTuple):
    """For each pair, the product h·z becomes `gain` times itself, less `own`."""

    gain: Tensor
    own: Tensor

    def __call__(self, products: Tensor) -> Tensor:
        return self.gain * products - self.own


class Origins(NamedTuple):
    """What the users started from."""

    items: Tensor  # [items, width]
    lengths: Tensor  # [this worker's users]: of the weighted sum of each one's `items`

    def left_out(self, vectors: Tensor, users: Tensor, rows: Tensor, pairs: tuple[Tensor, Tensor, Tensor]) -> LeftOut:
        """Take each pair's item out of its user's sum, and give what remains the user's length again.

        `vectors` [batch, width] are those of the items in `rows`, and `users` [users, width] is the vocabulary. A pair
        has a position in the batch, a row of the vocabulary and the weight of the like.
        """
        (item, user, weight), origins = pairs, self.items[rows]
        squares, products = torch.empty(2, len(item), device=item.device)
        for some in torch.arange(len(item), device=item.device).split(PAIRS_AT_ONCE):
            own = users.detach()[user[some]].float()
            squares[some], products[some] = own.square().sum(1), (own * origins[item[some]]).sum(1)
        length = self.lengths[user]
        own_square = weight.square() * origins.square().sum(1)[item]
        remains = length.square() * squares - 2 * length * weight * products + own_square
        # What remains is not blown up if it is under half of what was taken: for a user with one like it is noise.
        scale = (squares / remains.maximum(own_square / 4).clamp(min=1e-12)).sqrt()
        return LeftOut(scale * length, scale * weight * (vectors * origins).sum(1)[item])
