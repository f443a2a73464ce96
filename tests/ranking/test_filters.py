import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.ranking.filters import parse_where
from raysys.ranking.stock import Stock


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


def test_prices_are_compared_however_they_are_written():
    def stock_of(*prices):
        return Stock([ItemPatch("", fields={"price": it}) for it in prices])

    stock, where = stock_of("1249.5", "1,249.50", "1.249,50", "1\xa0249,5", "12,5", "free"), parse_where("price>1249")
    stock.check(where)
    assert stock.admitted(where, 6).tolist() == [True] * 4 + [False] * 2
    assert stock_of("12.0", 12.0, "012").admitted(parse_where("price=12"), 3).tolist() == [True, True, False]
    for price in ("1,249", "12 EUR"):
        with pytest.raises(InputError, match=price):
            stock_of(price).check(where)


FIELDS = st.dictionaries(st.sampled_from("ab"), st.none() | st.integers(0, 3) | st.lists(st.integers(0, 3)))


@given(st.lists(st.tuples(st.integers(0, 5), FIELDS), max_size=20), st.integers(0, 3))
def test_the_index_follows_every_change(changes, value):
    trained = [{"a": 1}, {"b": 2}]
    stock, now = Stock([ItemPatch("", fields=it) for it in trained]), [*trained, *[{}] * 4]
    for row, fields in changes:
        now[row] = (trained[row] if row < 2 else {}) | fields
        stock.put(row, ItemPatch("", fields=now[row]))
        held = [[] if it.get("a") is None else np.ravel(it["a"]).tolist() for it in now]
        assert stock.admitted(parse_where({"a": value}), 6).tolist() == [value in it for it in held]
        assert stock.admitted(parse_where(f"a!={value}"), 6).tolist() == [value not in it for it in held]
        assert stock.admitted(parse_where(f"a>{value}"), 6).tolist() == [max(it, default=0) > value for it in held]
