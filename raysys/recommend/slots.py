"""A network has weights of their own for the most liked items. The others have too few likes to fit any."""

from typing import NamedTuple

import torch
from torch import Tensor


class Slots(NamedTuple):
    """Rows of a table of weights. In a catalogue with more items than slots, the last one is shared."""

    by_item: Tensor  # [trained items]
    rows: Tensor  # [slots]: the most liked item in each
    log_shares: Tensor  # [trained items]: of the likes of the item's slot

    @classmethod
    def of(cls, likes: Tensor, count: int) -> Slots:
        """From the trained items' `likes`, for a table of `count` rows."""
        if len(likes) <= count:
            return cls(torch.arange(len(likes)), torch.arange(len(likes)), torch.zeros(len(likes)))
        rows = likes.argsort(descending=True, stable=True)[:count].clone()
        by_item = torch.full((len(likes),), count - 1).index_put_((rows,), torch.arange(count))
        shares = likes.clamp(min=1) / _summed(likes, by_item, count).clamp(min=1)[by_item]
        return cls(by_item, rows, shares.log())

    def summed(self, values: Tensor) -> Tensor:
        """[slots], from values [trained items]."""
        return _summed(values, self.by_item, len(self.rows))

    def is_own(self, rows: Tensor) -> Tensor:
        """Whether each item has its slot to itself."""
        return self.log_shares[rows] == 0

    def of_rows(self, rows: Tensor) -> Tensor:
        """Padding of -1 stays."""
        return torch.where(rows >= 0, self.by_item[rows], -1)


def _summed(values: Tensor, by_item: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, by_item, values)
