"""What the backbones share: their result, and the interaction matrix as a torch tensor."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.platform.group import Group


class Embeddings(NamedTuple):
    users: Tensor  # [this worker's users, width]
    items: Tensor  # [items, width]


def to_torch(matrix: sparse.sparray, device: torch.device) -> Tensor:
    matrix = matrix.tocsr()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        return torch.sparse_csr_tensor(
            torch.tensor(matrix.indptr, dtype=torch.long),
            torch.tensor(matrix.indices, dtype=torch.long),
            torch.tensor(matrix.data, dtype=torch.float32),
            matrix.shape,
            device=device,
            check_invariants=False,
        )


def revalued(matrix: Tensor, values: Tensor) -> Tensor:
    """A CSR matrix with the same pattern."""
    return torch.sparse_csr_tensor(matrix.crow_indices(), matrix.col_indices(), values, matrix.shape)


def item_counts(likes: sparse.csr_array, group: Group) -> Tensor:
    """Each item's number of likes on all workers."""
    return group.sum(torch.tensor(np.bincount(likes.indices, minlength=likes.shape[1])))
