"""Implicit ALS (Hu, Koren and Volinsky, 2008), solved by conjugate gradients."""

from collections.abc import Callable

import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.matrices import Embeddings, revalued, to_torch
from raysys.config import BackboneSettings
from raysys.group import Group

GRADIENT_STEPS = 3


def fit_als(
    likes: sparse.csr_array,
    settings: BackboneSettings,
    group: Group,
    seed: int,
    device: torch.device,
    advance: Callable[[float], None],
) -> Embeddings:
    """`likes` [this worker's users, items]. The result does not depend on the number of workers."""
    by_user, by_item = (to_torch(matrix * settings.confidence, device) for matrix in (likes, likes.T))
    users = torch.zeros(likes.shape[0], settings.width, device=device)
    items = 0.1 * torch.randn(likes.shape[1], settings.width, generator=torch.Generator().manual_seed(seed)).to(device)
    for sweep in range(settings.sweeps):
        users = _improve(users, by_user, items, settings.ridge, Group())
        items = _improve(items, by_item, users, settings.ridge, group)
        advance((sweep + 1) / settings.sweeps)
    return Embeddings(users, items)


def _improve(rows: Tensor, confidence: Tensor, fixed: Tensor, ridge: float, holders: Group) -> Tensor:
    """Move `rows` [n, d] towards their least-squares solution against `fixed` [m, d], which `holders` share."""
    gram = holders.sum(fixed.T @ fixed) + ridge * torch.eye(fixed.shape[1], device=fixed.device)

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
