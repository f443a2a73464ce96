"""Eq. 5 for one new row: its embedding from those of its partners, with everything else left as it is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

CONFIDENCE = 40.0
DAMPING = 0.5  # of the Gram matrix's mean eigenvalue
FOLDED_LIKES = 64


class Ridge(NamedTuple):
    """A linear map with an intercept."""

    weights: Tensor  # [inputs + 1, outputs]

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.weights[-1], inputs, self.weights[:-1])


def fit_ridge(inputs: Tensor, targets: Tensor, strength: float) -> Ridge:
    """`strength` is the penalty in units of the rows' mean squared length, so it needs no tuning to their scale."""
    centre, level = inputs.mean(0), targets.mean(0)
    centred = inputs - centre
    gram = (centred.T @ centred).double()
    gram.diagonal().add_(strength * gram.trace() / len(inputs) + 1e-12)
    weights = torch.linalg.solve(gram, (centred.T @ (targets - level)).double()).float()
    return Ridge(torch.cat([weights, (level - centre @ weights)[None]]))


def whitener(gram: Tensor) -> Tensor:
    """The inverse square root of the damped Gram matrix [d, d] of all possible partners."""
    values, axes = torch.linalg.eigh(gram.double())
    return (axes * (values.clamp(min=0) + DAMPING * values.mean() + 1e-12).rsqrt()).float()


def least_squares(partners: Tensor, whiten: Tensor) -> Tensor:
    """The whitened vector [n, d] that scores 1 with its partners [n, k, d] and 0 with everyone else.

    This is an ALS step, solved as a k-by-k system. Rows of zeros pad a shorter list.
    """
    whitened = partners @ whiten
    system = whitened @ whitened.mT + torch.eye(partners.shape[1], device=partners.device) / CONFIDENCE
    return (whitened.mT @ torch.linalg.solve(system, system.new_ones(*system.shape[:2], 1)))[..., 0]


def liked_embeddings(likes: sparse.csr_array, embeddings_of: Callable[[Tensor], Tensor]) -> Tensor:
    """[users, at most FOLDED_LIKES, width], padded with zeros. A longer history is thinned evenly."""
    lengths = np.diff(likes.indptr)[:, None]
    place = np.arange(min(FOLDED_LIKES, max(1, lengths.max(initial=0))))
    is_like = place < lengths
    picked = likes.indptr[:-1, None] + place * np.maximum(lengths, FOLDED_LIKES) // FOLDED_LIKES
    rows = np.append(likes.indices, 0)[np.where(is_like, picked, -1)]
    return embeddings_of(torch.from_numpy(rows).long()) * torch.from_numpy(is_like)[..., None]


class FoldIn(NamedTuple):
    """Works in any backbone's space: a map fitted on known rows takes the least-squares vector into it."""

    whiten: Tensor
    into_space: Ridge

    def __call__(self, partners: Tensor) -> Tensor:
        return self.into_space(least_squares(partners, self.whiten))
