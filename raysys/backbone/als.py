"""Implicit ALS (Hu, Koren and Volinsky, 2008), solved by conjugate gradients."""

from collections.abc import Callable
from itertools import groupby

import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.matrices import Embeddings, item_counts, revalued, to_torch
from raysys.config import BackboneSettings
from raysys.platform.group import Group

GRADIENT_STEPS = 3
BLOCK = 1 << 14  # users solved at once
EARLY_USERS = 1 << 20  # enough to bring the items near their end
WHOLE_SWEEPS = 2
CONFIDENCE, RIDGE = 40.0, 100.0
SPARSE, MOST_SPARSE = 500, 2500  # pairs of a user and a warm item, for each like


def fit_als(
    likes: sparse.csr_array,
    settings: BackboneSettings,
    group: Group,
    seed: int,
    device: torch.device,
    advance: Callable[[float], None],
    start: Tensor | None = None,
) -> Embeddings:
    """`likes` [this worker's users, items]. From the items' embeddings `start`, only the last sweeps are made.

    Up to EARLY_USERS users, the result does not depend on the number of workers.
    """
    users = torch.zeros(likes.shape[0], settings.width, device=device)
    items = 0.1 * torch.randn(likes.shape[1], settings.width, generator=torch.Generator().manual_seed(seed))
    items = (items if start is None else start).to(device)
    total, whole = sum(group.everyone(len(users))), min(WHOLE_SWEEPS, settings.sweeps)
    early = [min(len(users), -(-len(users) * EARLY_USERS // total))] * (settings.sweeps - whole) * (start is None)
    counts, done = [*early, *[len(users)] * whole], 0
    weight, ridge = _strengths(likes, settings, group)
    for count, sweeps in groupby(counts):
        confidence = likes[:count] * weight
        blocks = [to_torch(confidence[first : first + BLOCK], device) for first in range(0, count, BLOCK)]
        by_item = to_torch(confidence.T, device)
        del confidence
        for _ in sweeps:
            gram = _gram(items, ridge, Group())
            for rows, block in zip(users[:count].split(BLOCK), blocks, strict=True):
                rows.copy_(_improve(rows, block, items, gram, Group()))
            items = _improve(items, by_item, users[:count], _gram(users[:count], ridge, group), group)
            done += count
            advance(done / sum(counts))
    return Embeddings(users, items)


def _strengths(likes: sparse.csr_array, settings: BackboneSettings, group: Group) -> tuple[float, float]:
    """The confidence and the ridge. Both grow in a sparse log, whose empty pairs would outweigh its likes."""
    counts = item_counts(likes, group)
    pairs = sum(group.everyone(likes.shape[0])) * int(counts.count_nonzero())
    growth = min(max(pairs / max(1, int(counts.sum())), SPARSE), MOST_SPARSE) / SPARSE
    return settings.confidence or CONFIDENCE * growth, settings.ridge or RIDGE * growth


def _gram(fixed: Tensor, ridge: float, holders: Group) -> Tensor:
    return holders.sum(fixed.T @ fixed) + ridge * torch.eye(fixed.shape[1], device=fixed.device)


def _improve(rows: Tensor, confidence: Tensor, fixed: Tensor, gram: Tensor, holders: Group) -> Tensor:
    """Move `rows` [n, d] towards their least-squares solution against `fixed` [m, d], which `holders` share."""

    def apply(vectors: Tensor) -> Tensor:
        scores = torch.sparse.sampled_addmm(confidence, vectors, fixed.T, beta=0).values()
        return holders.sum(revalued(confidence, scores * confidence.values()) @ fixed).addmm_(vectors, gram)

    residual = holders.sum(revalued(confidence, confidence.values() + 1) @ fixed) - apply(rows)
    direction, error = residual, residual.square().sum(1, keepdim=True)
    for _ in range(GRADIENT_STEPS):
        product = apply(direction)
        step = error / (direction * product).sum(1, keepdim=True).clamp(min=1e-20)
        rows, residual = rows.addcmul(step, direction), residual.addcmul(step, product, value=-1)
        previous, error = error, residual.square().sum(1, keepdim=True)
        direction = residual.addcmul(error / previous.clamp(min=1e-20), direction)
    return rows
