import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.errors import InputError
from raysys.items import later_values
from raysys.items.attributes import AttributeIndex
from raysys.items.filters import TESTS, parse_where
from raysys.items.trained_values import attribute_table


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("region=EU", {"Region": "EU"}),
        ("region == EU|UK, in stock=TRUE", {"region": {"in": ["EU", "UK"]}, "in_stock": True}),
        ("kind=Home and Garden AND price<=5", {"kind": "Home and Garden", "price": {"lte": 5.0}}),
        ("""kind!='a, b'|"c=d" """, {"kind": {"ne": ["a, b", "c=d"]}}),
        ('{"price": {"gt": 1, "lt": 2}}', "price>1,price<2"),
        ("", None),
    ],
)
def test_text_and_json_say_the_same(text, same):
    assert parse_where(text) == parse_where(same)


@pytest.mark.parametrize(
    "where", ["region", "a=", "a=b or c=d", "{", {"a": {"near": 1}}, {"a": None}, "a<1|2", "a=b," * 99]
)
def test_what_cannot_be_read_is_refused(where):
    with pytest.raises(InputError, match=r"^where"):
        parse_where(where)


def index_of(trained):
    table = attribute_table(enumerate(trained))
    return AttributeIndex(lambda: table, len(trained))


def passing(index, where, size):
    (condition,) = parse_where(where)
    return index.passing(condition, size).tolist()


def test_prices_are_compared_however_they_are_written():
    def priced(*prices):
        return index_of([{"price": price} for price in prices])

    index, (bound,) = priced("1249.5", "1,249.50", "1.249,50", "1\xa0249,5", "12,5", "free"), parse_where("price>1249")
    index.check(bound)
    assert passing(index, "price>1249", 6) == [True] * 4 + [False] * 2
    assert passing(priced("12.0", 12.0, "012"), "price=12", 3) == [True, True, False]
    for price in ("1,249", "12 EUR"):
        with pytest.raises(InputError, match=price):
            priced(price).check(bound)


def test_a_bound_that_is_no_number_compares_text():
    index = index_of([{"day": "2026-03-01"}, {}, {"Day": "2026-11-30"}])
    assert passing(index, "day<2026-06-01", 3) == [True, False, False]


def test_values_that_no_item_has_any_more_take_no_memory():
    values = later_values.LaterValues([])
    for serial in range(20_000):
        values.put(serial % 10, [f"#{serial}"])
    assert sorted(values.non_numbers()) == [f"#{serial}" for serial in range(19_990, 20_000)]
    assert len(pickle.dumps(values)) < 50_000


FIELDS = st.dictionaries(st.sampled_from("ab"), st.none() | st.integers(0, 3) | st.lists(st.integers(0, 3)))


@given(st.lists(st.tuples(st.integers(0, 5), FIELDS), max_size=20), st.integers(0, 3))
def test_the_index_follows_every_change(changes, value):
    trained = [{"a": 1}, {"b": 2}]
    index, now = index_of(trained), [*trained, *[{}] * 4]
    for row, fields in changes:
        now[row] = (trained[row] if row < 2 else {}) | fields
        with mock.patch.object(later_values, "LEAST_GONE", 0):
            index.put(row, now[row])
        held = [[] if it.get("a") is None else np.ravel(it["a"]).tolist() for it in now]
        assert passing(index, {"a": value}, 6) == [value in it for it in held]
        assert passing(index, f"a!={value}", 6) == [value not in it for it in held]
        assert passing(index, f"a>{value}", 6) == [max(it, default=0) > value for it in held]


VALUE = st.sampled_from(["1", "2.5", "2,5", "10", "-3", "nan", "inf", "a", "B", "é", "2026-01-01"])


@given(st.lists(st.lists(VALUE, max_size=3), max_size=12), st.sampled_from(TESTS), VALUE)
def test_trained_and_later_items_pass_alike(cells, test, value):
    items, later = [{"a": cell} for cell in cells], index_of([])
    for row, fields in enumerate(items):
        later.put(row, fields)
    where = {"a": {test: value}}
    assert passing(index_of(items), where, len(items)) == passing(later, where, len(items))


def test_a_trained_value_that_has_been_replaced_is_no_cause_for_refusal():
    index, (bound,) = index_of([{"price": "12 EUR"}, {"price": 3}]), parse_where("price>1")
    index.put(0, {})
    index.check(bound)
    index.put(1, {})
    with pytest.raises(InputError, match="no item has"):
        index.check(bound)
