import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from raysys.items import strings
from raysys.items.strings import RowsById, Strings, sorted_keys


@given(st.lists(st.text(), max_size=6), st.lists(st.tuples(st.integers(0, 9), st.text()), max_size=8))
def test_strings_behave_like_a_list(base, changes):
    column, expected = Strings(pa.array(base, pa.large_string())), [*base, *[""] * (10 - len(base))]
    while len(column) < 10:
        column.add_row()
    for row, text in changes:
        column.put(row, text)
        expected[row] = text
    assert list(column) == column[:] == expected and column[-1] == expected[-1]


def test_ids_are_found_even_where_their_hashes_are_the_same(monkeypatch):
    monkeypatch.setattr(strings, "xxh3_64_intdigest", len)
    ids = ["b", "帐篷", "a", "007", "7"]
    rows = RowsById(pa.array(ids), *sorted_keys(ids))
    assert [rows.get(item) for item in [*ids, "c", "", "\ud800", "x" * 9]] == [0, 1, 2, 3, 4, None, None, None, None]
