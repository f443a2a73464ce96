"""MF, NGCF and LightGCN: how each turns free embeddings into final ones."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu, normalize

from raysys.backbone.matrices import Embeddings, to_torch
from raysys.config import BackboneSettings
from raysys.platform.group import Group

LAYERS = {"ngcf": 1, "lightgcn": 3}
NGCF_DROPOUT = 0.1


class _SparseProduct(torch.autograd.Function):
    """`matrix @ dense`, with the transpose made once instead of in every backward pass."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transposed: Tensor, dense: Tensor) -> Tensor:
        ctx.transposed = transposed
        return matrix @ dense

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transposed @ gradient.contiguous()


class GraphModel(nn.Module):
    """`users` is this worker's own. Every other parameter is the same on all workers."""

    def __init__(
        self, likes: sparse.csr_array, settings: BackboneSettings, group: Group, seed: int, device: torch.device
    ) -> None:
        super().__init__()
        self.kind, self.group, self.width = settings.kind, group, settings.width
        self.layers = 0 if self.kind == "mf" else settings.layers or LAYERS[self.kind]
        # NGCF concatenates its layers, so each gets a part of the width.
        width = -(-settings.width // (self.layers + 1)) if self.kind == "ngcf" else settings.width
        torch.manual_seed(seed)
        self.items = nn.Parameter(0.01 * torch.randn(likes.shape[1], width))
        transforms = self.layers if self.kind == "ngcf" else 0
        self.transforms = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(transforms))
        torch.manual_seed(seed + 1 + group.rank)
        self.users = nn.Parameter(0.01 * torch.randn(likes.shape[0], width))
        self.to(device)

        item_degree = group.sum(torch.tensor(likes.sum(0), device=device)).cpu().numpy()
        scaled = likes * np.maximum(likes.sum(1), 1)[:, None] ** -0.5 * np.maximum(item_degree, 1) ** -0.5
        self.by_user, self.by_item = to_torch(scaled, device), to_torch(scaled.T, device)

    def forward(self) -> Embeddings:
        layers = [Embeddings(self.users, self.items)]
        for layer in range(self.layers):
            own = layers[-1]
            heard = Embeddings(
                _SparseProduct.apply(self.by_user, self.by_item, own.items),
                self.group.sum(_SparseProduct.apply(self.by_item, self.by_user, own.users)),
            )
            if self.kind == "ngcf":
                heard = Embeddings(*(self._transform(layer, *side) for side in zip(own, heard, strict=True)))
            layers.append(heard)
        return Embeddings(*(self._combine(side) for side in zip(*layers, strict=True)))

    def _transform(self, layer: int, own: Tensor, heard: Tensor) -> Tensor:
        mixed = leaky_relu(self.transforms[layer](torch.cat([own + heard, own * heard], 1)), 0.2)
        return dropout(mixed, NGCF_DROPOUT, self.training)

    def _combine(self, layers: tuple[Tensor, ...]) -> Tensor:
        if self.kind == "ngcf":
            return torch.cat([layers[0], *map(normalize, layers[1:])], 1)[:, : self.width]
        return sum(layers[1:], layers[0]) / len(layers)
