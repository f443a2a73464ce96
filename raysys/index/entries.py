"""Reading sparse matrices whose columns are items, at a cost that follows their entries and not their width."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.keys import places_of
from raysys.index.ranked import Ranked
from raysys.platform.rows import spans

DENSE_CELLS = 1 << 22
CELLS_AN_ENTRY = 32  # that are filled in the time that sorting and finding one entry takes


def marked(lists: Sequence[Sequence[int] | np.ndarray], width: int) -> sparse.csr_array:
    """[lists, width], with a 1 in each listed column."""
    columns = np.concatenate([np.zeros(0, np.int64), *(np.asarray(own, np.int64) for own in lists)])
    starts = np.cumsum([0, *map(len, lists)])
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(lists), width))


def entries_at(matrix: sparse.sparray, columns: Tensor | None) -> Tensor:
    """[n, m]: each row's entries in its own `columns` [n, m], or else in all. Repeated entries add up."""
    count, width = matrix.shape
    if columns is None or count * width <= min(DENSE_CELLS, CELLS_AN_ENTRY * (matrix.nnz + columns.numel())):
        dense = torch.from_numpy(matrix.toarray()).float()
        return dense if columns is None else dense.gather(1, columns)
    entries, is_wanted = matrix.tocoo(), np.zeros(width, bool)
    is_wanted[columns.numpy()] = True
    kept = is_wanted[entries.col]
    keys, places = np.unique(entries.row[kept] * np.int64(width) + entries.col[kept], return_inverse=True)
    sums = np.bincount(places, entries.data[kept], len(keys) + 1).astype(np.float32)  # the last stays 0
    return torch.from_numpy(sums[places_of(keys, np.arange(count)[:, None] * width + columns.numpy())])


def largest_entries(matrix: sparse.coo_array, k: int, admitted: np.ndarray | None = None) -> Ranked:
    """Each row's k largest positive entries, in the `admitted` [columns]. Repeated entries add up."""
    kept = slice(None) if admitted is None else admitted[matrix.col]
    summed = sparse.csr_array((matrix.data[kept], (matrix.row[kept], matrix.col[kept])), matrix.shape)
    owners, values = np.repeat(np.arange(matrix.shape[0]), np.diff(summed.indptr)), summed.data.astype(np.float32)
    # Positive floats are in the order of their bits, so one sort orders by row and then by value.
    order = np.argsort((owners << 32) - np.where(values > 0, values, 0).view(np.int32))
    ranks = np.arange(len(order)) - summed.indptr[owners]
    is_listed = (ranks < k) & (values[order] > 0)
    found = Ranked.empty(matrix.shape[0], k)
    places, listed = (owners[is_listed], ranks[is_listed]), order[is_listed]
    found.rows.numpy()[places], found.scores.numpy()[places] = summed.indices[listed], values[listed]
    return found


def weighted_rows(weights: sparse.csr_array, table: sparse.csr_array, *, summed: bool = False) -> sparse.csr_array:
    """`weights @ table`, in which an entry may repeat unless they are to be `summed`."""
    lengths = table.indptr[weights.indices + 1] - table.indptr[weights.indices]
    if lengths.sum() > table.shape[1]:  # only then is it worth SciPy's clearing a whole row
        return weights @ table
    owners, places = spans(table.indptr, weights.indices)
    entries = weights.data[owners] * table.data[places], table.indices[places]
    product = sparse.csr_array(
        (*entries, np.append(0, lengths.cumsum())[weights.indptr]), (weights.shape[0], table.shape[1])
    )
    if summed:
        product.sum_duplicates()
    return product
