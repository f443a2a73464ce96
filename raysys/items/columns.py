"""The catalogue's numeric columns, and what can be asked of one."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.platform.rows import BLOCK_ROWS

FIRST_CAPACITY = 64


class ItemColumns[T](NamedTuple):
    """Each has one row for each item. A model's files store them under these names."""

    likes: T  # fitted likes; 0 for a cold item
    first_liked: T  # the time of the first of them, or 0
    available: T  # whether it may be recommended
    popularity: T  # the log of `likes`, or for a cold item its prediction from the text
    features: T  # the encoder's standardised output, of unit length; in a compact catalogue it may be `meaning`
    lengths: T  # their length before that
    meaning: T  # as `features`, under the encoder of profiles
    meaning_lengths: T
    vectors: T  # h of Eq. 8
    log_sum: T  # the log of its normaliser
    embeddings: T  # in the backbone's space
    regressed: T  # an estimate of the embedding, by regression on the text
    borrowed: T  # another, from similar texts
    sequence: T  # the sequence model's vector; of no width if the log had no order
    # Each kind of neighbours, which are trained rows, and their weights.
    collaborative_rows: T
    collaborative_weights: T
    semantic_rows: T
    semantic_weights: T
    lexical_rows: T
    lexical_weights: T


class Column:
    """A base for the trained items, which may be memory-mapped, and a delta for those that came later.

    What is stored in float16 is gathered and multiplied in float32.
    """

    def __init__(self, base: Tensor) -> None:
        self.base, self._base = base, base.numpy()
        self._reserved, self._later = np.zeros((0, *base.shape[1:]), self._base.dtype), 0

    def __len__(self) -> int:
        return len(self._base) + self._later

    @property
    def delta(self) -> Tensor:
        return torch.from_numpy(self._reserved[: self._later])

    @property
    def width(self) -> int:
        return self._base.shape[1]

    def add_row(self) -> None:
        """Of zeros. The rows that are reserved for later take no memory until they are written."""
        if self._later == len(self._reserved):
            grown = np.zeros((max(FIRST_CAPACITY, 2 * self._later), *self._base.shape[1:]), self._base.dtype)
            grown[: self._later] = self._reserved
            self._reserved = grown
        self._later += 1

    def put(self, row: int, value: np.ndarray | float) -> None:
        if row < len(self._base):
            self._base[row] = value
        else:
            self._reserved[row - len(self._base)] = value

    def whole(self) -> Tensor:
        """Every row. With a delta this is a copy, so leave wide columns to the other methods."""
        return torch.cat([self.base, self.delta]) if self._later else self.base

    def gather(self, rows: Tensor | np.ndarray | None) -> Tensor:
        """With None, every row."""
        if rows is None:
            return self.whole()
        rows = rows.numpy() if isinstance(rows, Tensor) else np.asarray(rows)
        values = self._base.take(rows, 0, mode="clip")
        if self._later and (is_later := rows >= len(self._base)).any():
            values[is_later] = self._reserved[rows[is_later] - len(self._base)]
        return torch.from_numpy(values).float() if values.dtype == np.float16 else torch.from_numpy(values)

    def products(self, queries: Tensor, rows: Tensor | None = None) -> Tensor:
        """The inner product of each query [queries, width] with its `rows` [queries, n], or else with every row."""
        if self.base.dtype == torch.float16:
            return self._gathered_products(queries, rows)
        if rows is None:
            products = queries.new_empty(len(queries), len(self))
            torch.mm(queries, self.base.T, out=products[:, : len(self.base)])
            if self._later:
                torch.mm(queries, self.delta.T, out=products[:, len(self.base) :])
            return products
        products = _chosen_products(queries, self.base, rows.clamp(max=len(self.base) - 1))
        if not self._later or not (rows >= len(self.base)).any():
            return products
        of_later = _chosen_products(queries, self.delta, (rows - len(self.base)).clamp(min=0))
        return torch.where(rows < len(self.base), products, of_later)

    def weighted_sums(self, weights: sparse.csr_array) -> Tensor:
        """[n, width], from weights [n, items]."""
        rows, places = np.unique(weights.indices, return_inverse=True)
        compact = sparse.csr_array((weights.data, places, weights.indptr), (weights.shape[0], len(rows)))
        return torch.from_numpy(compact @ self.gather(rows).numpy())

    def _gathered_products(self, queries: Tensor, rows: Tensor | None) -> Tensor:
        if rows is None:
            return torch.cat([queries @ self.gather(block).T for block in torch.arange(len(self)).split(BLOCK_ROWS)], 1)
        return torch.stack([self.gather(own) @ query for own, query in zip(rows, queries, strict=True)])


def _chosen_products(queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """[queries, n]. A few of the table's `rows` are read where they lie, in any order, and not copied."""
    if 4 * rows.shape[1] > len(table):
        return (queries @ table.T).gather(1, rows)
    starts, shape = torch.arange(len(rows) + 1) * rows.shape[1], (len(rows), len(table))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        wanted = torch.sparse_csr_tensor(starts, rows.ravel(), torch.zeros(rows.numel()), shape, check_invariants=False)
    return torch.sparse.sampled_addmm(wanted, queries, table.T).values().view(rows.shape)
