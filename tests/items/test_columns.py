import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from raysys.items import postings
from raysys.items.columns import Column


@given(st.integers(1, 90), st.integers(0, 150), st.integers(1, 30))
def test_a_base_and_a_delta_answer_as_one_table(trained, later, candidates):
    torch.manual_seed(trained)
    table, queries = torch.randn(trained + later, 4), torch.randn(2, 4)
    column = Column(table[:trained].clone())
    for row in range(trained, len(table)):
        column.add_row()
        column.put(row, table[row].numpy())
    rows, allowed = torch.randint(len(table), (2, candidates)), torch.rand(2, len(table)) < 0.5

    assert column.whole().equal(table) and column.gather(rows).equal(table[rows])
    torch.testing.assert_close(column.products(queries), queries @ table.T)
    torch.testing.assert_close(column.products(queries, rows), (queries @ table.T).gather(1, rows))
    torch.testing.assert_close(column.weighted_sums(sparse.csr_array(allowed.float().numpy())), allowed.float() @ table)
    found = column.nearest(queries, candidates, allowed)
    expected = (queries @ table.T).masked_fill(~allowed, -torch.inf).topk(min(candidates, len(table)))
    torch.testing.assert_close(found.scores, expected.values)
    assert found.rows[found.listed].equal(expected.indices[found.listed])


def test_postings_follow_rows_that_are_added_or_written_again(monkeypatch):
    monkeypatch.setattr(postings, "BLOCK_ROWS", 3)
    random = np.random.default_rng(0)
    table = list(random.integers(3, size=(4, 5)).astype(np.float32))
    laid_out = postings.Postings(lambda rows: sparse.csr_array(np.array(table)[rows].T), 4)
    for _ in range(40):
        row = int(random.integers(len(table) + 1))
        table[row : row + 1] = [random.integers(3, size=5).astype(np.float32)]
        laid_out.note_written(row)
        found = laid_out.products(sparse.csr_array(np.eye(5, dtype=np.float32)), len(table), np.sqrt)
        np.testing.assert_allclose(found, np.sqrt(table).T)
