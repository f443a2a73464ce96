import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import ReadSettings
from raysys.data.items import items_table, read_catalogue
from raysys.data.patch import ItemPatch

COLUMNS = ["title", "genres"]
NOW = 2e9


def posted(item, cells=None, **more):
    return ItemPatch.of("a", cells or {}, COLUMNS, **more).added_to(ItemPatch("a"), item, COLUMNS, NOW).over(item)


@given(st.lists(st.dictionaries(st.sampled_from(COLUMNS), st.none() | st.text("a. |", max_size=5))))
def test_each_column_changes_only_its_own_part_of_the_text(posts):
    item, cells = ItemPatch("a"), dict.fromkeys(COLUMNS)
    for post in posts:
        item, cells = posted(item, post), cells | post
        assert (item.text or "") == ". ".join(filter(None, (" ".join((it or "").split()) for it in cells.values())))


def test_a_whole_text_stands_for_the_title():
    item = posted(ItemPatch("a"), {"text": "Heat (1995). A heist"})
    for genres in ("Crime", "Drama"):
        item = posted(item, {"Genres": genres})
        assert item.text == f"Heat (1995). A heist. {genres}"
    assert posted(item, {"title": "Heat"}).text == "Heat. Drama"


def test_an_attribute_is_no_text_even_under_a_text_columns_name():
    item = posted(ItemPatch("a"), {"title": "Heat", "genres": "Crime"})._replace(removed=True)
    item = posted(item, attributes={"genres": "Drama"})
    assert (item.text, item.removed) == ("Heat. Crime", True)
    assert posted(item, {"title": "Ronin"}).text == "Ronin. Crime"


@pytest.mark.parametrize("gone", [{"removed": True}, {"expires": NOW - 1}])
def test_only_a_post_that_says_so_brings_an_item_back(gone):
    def is_listed(item):
        return not item.removed and (item.expires or math.inf) > NOW

    item = ItemPatch("a", "Heat", **gone)
    assert not is_listed(posted(item, {"price": 1}, attributes={"size": 2}))
    assert not is_listed(ItemPatch.of("a", {"title": "Heat"}, COLUMNS).apply(item, COLUMNS))
    assert all(
        is_listed(posted(item, **it)) for it in ({"cells": {"text": "x"}}, {"expires": NOW + 1}, {"removed": False})
    )


EXPORT = pd.DataFrame(
    {
        "item_id": ["a", "b", "new"],
        "text": [None, "Posted drum", "Posted harp"],
        "attributes": ['{"price": 1, "Size": null}', "{}", "{}"],
        "expires_at": None,
        "removed": [False, False, True],
    }
)


@pytest.mark.parametrize("columns", [["title"], ["text"], ["title", "text"]])
@pytest.mark.parametrize("order", [1, -1])
def test_an_export_updates_any_catalogue_and_loses_nothing(columns, order):
    catalogue = pd.DataFrame({"item_id": ["a", "b"], "size": 3, "expires_at": "2020-01-01", "removed": [True, None]})
    catalogue = catalogue.assign(**dict.fromkeys(columns, ("Red tent", "Drum")))
    tables = [items_table(table, ReadSettings()) for table in (catalogue, EXPORT)][::order]
    (a, b, new), chosen = read_catalogue(tables, None)
    assert chosen == columns
    assert (a.text, b.text, new.text) == (". ".join(["Red tent"] * len(columns)), "Posted drum", "Posted harp")
    assert (a.expires, a.fields["price"], a.fields["Size"], "size" in a.fields) == (1577836800, 1, None, False)
    assert [bool(item.removed) for item in (a, b, new)] == [True, False, True]
