"""Sparse vectors of items, such as their words or their neighbours, laid out by term so that a query reads few."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

BLOCK_ROWS = 1024  # that are laid out again when one of them changes

Layout = Callable[[np.ndarray], sparse.csr_array]  # from catalogue rows to their weights [terms, rows]


class Postings:
    """The trained items are laid out once. Rows that have been written since lie in blocks, which prevail."""

    def __init__(self, layout: Layout, trained: int) -> None:
        self._layout, self._base = layout, layout(np.arange(trained))
        self._block_of: dict[int, int] = {}
        self._blocks: list[list[int]] = []
        self._laid_out: dict[int, tuple[Tensor, sparse.csr_array]] = {}  # by block, unless it is out of date

    def note_written(self, row: int) -> None:
        if row not in self._block_of:
            if len(self._block_of) % BLOCK_ROWS == 0:
                self._blocks.append([])
            self._blocks[-1].append(row)
            self._block_of[row] = len(self._blocks) - 1
        self._laid_out.pop(self._block_of[row], None)

    def products(self, queries: sparse.csr_array, items: int, squash: np.ufunc | None = None) -> Tensor:
        """[queries, items], from queries [queries, terms]. `squash` is applied to those that are not zero."""

        def dense(products: sparse.csr_array) -> Tensor:
            if squash:
                squash(products.data, out=products.data)
            return torch.from_numpy(products.astype(np.float32, copy=False).toarray())

        with_base = queries @ self._base
        with_base.resize(queries.shape[0], items)
        products = dense(with_base)
        for number, block in enumerate(self._blocks):
            if number not in self._laid_out:
                self._laid_out[number] = torch.tensor(block), self._layout(np.array(block))
            rows, weights = self._laid_out[number]
            products.index_copy_(1, rows, dense(queries @ weights))
        return products
