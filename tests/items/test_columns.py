import tracemalloc
from unittest import mock

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from raysys.items import postings, sorted_column
from raysys.items.columns import Column
from raysys.items.expiries import Expiries


@given(st.integers(1, 90), st.integers(0, 150), st.integers(1, 30), st.sampled_from([torch.float32, torch.float16]))
def test_a_base_and_a_delta_answer_as_one_table(trained, later, candidates, dtype):
    torch.manual_seed(trained)
    table, queries = torch.randn(trained + later, 4).half().float(), torch.randn(2, 4)
    column = Column(table[:trained].to(dtype, copy=True))
    for row in range(trained, len(table)):
        column.add_row()
        column.put(row, table[row].numpy())
    rows, allowed = torch.randint(len(table), (2, candidates)), torch.rand(2, len(table)) < 0.5

    assert column.whole().float().equal(table) and column.gather(rows).equal(table[rows])
    torch.testing.assert_close(column.products(queries), queries @ table.T)
    torch.testing.assert_close(column.products(queries, rows), (queries @ table.T).gather(1, rows))
    torch.testing.assert_close(column.weighted_sums(sparse.csr_array(allowed.float().numpy())), allowed.float() @ table)


def test_a_few_rows_of_a_half_precision_column_are_read_without_a_copy_of_the_others():
    column, weights = Column(torch.ones(100_000, 8).half()), sparse.eye_array(2, 100_000, dtype=np.float32).tocsr()
    tracemalloc.start()
    sums, (_, peak) = column.weighted_sums(weights), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sums.equal(torch.ones(2, 8)) and peak < 100_000


NUMBERS = st.none() | st.integers(0, 9)


@given(st.lists(NUMBERS, min_size=1), st.lists(st.tuples(st.integers(0, 40), NUMBERS)), st.integers(1, 5))
def test_a_sorted_column_finds_its_largest_after_every_change(values, changes, count):
    values, random = list(np.array(values, float)), np.random.default_rng(0)
    column = sorted_column.SortedColumn(torch.tensor(values))
    for row, value in changes:
        row = min(row, len(values))
        if row == len(values):
            column.add_row()
        values[row : row + 1] = [np.nan if value is None else value]
        column.put(row, values[row])
        now, admitted = np.array(values), random.random(len(values)) < 0.7
        with mock.patch.object(sorted_column, "UNSORTED", 3):
            found, (rows, stand_for) = column.largest(admitted, count), column.sample_from(5, 100)
        assert admitted[found].all() and len(set(found)) == len(found)
        np.testing.assert_equal(-now[found], np.sort(-now[admitted])[:count])
        assert sorted(rows) == list(np.flatnonzero(now >= 5)) and (stand_for == 1).all()


def test_a_sample_of_a_sorted_column_stands_for_all_its_rows_from_a_value_on():
    rows, stand_for = sorted_column.SortedColumn(torch.arange(10_000.0)).sample_from(4000, 100)
    assert len(rows) <= 100 and rows.min() >= 4000 and abs(stand_for.sum() - 6000) < 100


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9), st.integers(0, 9))))
def test_expiries_follow_the_clock_and_every_change(changes):
    times = [-np.inf, 3.0, np.inf]
    expiries = Expiries(np.array(times))
    for row, time, now in changes:
        if (row := min(row, len(times))) == len(times):
            expiries.add_row()
        times[row : row + 1] = [time]
        expiries.put(row, time)
        assert expiries.unexpired(now).tolist() == [it > now for it in times]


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
