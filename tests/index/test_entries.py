from unittest import mock

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from raysys.index import entries

SHAPE = 3, 12
ENTRIES = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 11), st.integers(-2, 5)), max_size=40)


def matrix_of(listed):
    rows, columns, values = np.array(listed, int).reshape(-1, 3).T
    return sparse.coo_array((values.astype(np.float32), (rows, columns)), SHAPE)


@given(ENTRIES, st.sampled_from([0, 1 << 20]))
def test_entries_are_those_of_the_dense_matrix(listed, dense_cells):
    matrix, columns = matrix_of(listed), torch.randint(12, (3, 7), generator=torch.Generator().manual_seed(len(listed)))
    with mock.patch.object(entries, "DENSE_CELLS", dense_cells):
        assert entries.entries_at(matrix, columns).equal(torch.from_numpy(matrix.toarray()).gather(1, columns))


@given(ENTRIES, st.integers(1, 14))
def test_the_largest_entries_are_positive_and_admitted(listed, k):
    matrix, admitted = matrix_of(listed), np.arange(12) % 3 > 0
    found, dense = entries.largest_entries(matrix, k, admitted), matrix.toarray() * admitted
    for row, columns, values, is_listed in zip(dense, *found, found.listed, strict=True):
        assert values[is_listed].tolist() == sorted(row[row > 0], reverse=True)[:k]
        assert row[columns[is_listed].numpy()].tolist() == values[is_listed].tolist()


@given(ENTRIES, ENTRIES)
def test_weighted_rows_add_up_to_the_product(first, second):
    weights, table = matrix_of(first).tocsr(), matrix_of(second).T.tocsr()
    np.testing.assert_equal(entries.weighted_rows(weights, table).toarray(), (weights @ table).toarray())
