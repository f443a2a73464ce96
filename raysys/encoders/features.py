"""Standardising an encoder's features, so that their cosines tell texts apart."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raysys.platform.rows import in_blocks


class Standardiser(NamedTuple):
    centre: Tensor
    spread: Tensor

    @classmethod
    def fit(cls, features: Tensor) -> Standardiser:
        """The spread is each feature's standard deviation, kept from vanishing for the near-constant ones."""
        spread = features.std(0)
        return cls(features.mean(0), spread.clamp(min=0.5 * float(spread.median()) + 1e-6))

    def __call__(self, features: Tensor) -> Tensor:
        """[texts, f] to unit vectors."""
        return normalize((features - self.centre) / self.spread)

    def of_table(self, features: Tensor, dtype: torch.dtype) -> Tensor:
        """The same, for a whole catalogue."""
        return in_blocks(self.__call__, features, dtype)

    def lengths(self, features: Tensor) -> Tensor:
        """What standardising divides by. Kept, they let a warm start `restore` the features."""
        return in_blocks(lambda block: ((block - self.centre) / self.spread).norm(dim=1), features)

    def restore(self, standardised: Tensor, lengths: Tensor) -> Tensor:
        return standardised * lengths[:, None] * self.spread + self.centre
