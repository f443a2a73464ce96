"""Similar items and search, in a catalogue that is scored whole and in one that is retrieved from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config.verbs import ListOptions
from raysys.data.actions import Action
from raysys.data.history import History
from raysys.data.instants import DAY
from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.items import words
from raysys.items.filters import ItemFilter
from raysys.items.updates import ItemUpdate
from raysys.model.audiences import simulate
from raysys.recommend.context import UserContext
from raysys.recommend.focus import Focus
from raysys.recommend.lists import listings
from tests.recommend.conftest import START, in_time, post, retrieving, traffic


@pytest.fixture(params=["whole", "retrieved"])
def shop(stored, request):
    recommender = retrieving(in_time(stored)) if request.param == "retrieved" else in_time(stored)
    post(recommender.catalogue, range(1100))
    recommender.catalogue.observe(traffic(recommender.catalogue.ids[:400], 0))
    return recommender


def add(stored, shop, texts):
    placed = stored.place(*next(simulate(stored, list(texts.values()))))
    for (item, text), own in zip(texts.items(), placed, strict=True):
        shop.catalogue.update(ItemUpdate(ItemPatch(item, text, published=START), own))


def ask(stored, shop, focus, k=10, user=None, **filters):
    users = UserContext.of(shop.learned, stored.shard.look_up([user] * len(focus.ids)))
    return [
        it.ids for it in listings(shop, users, ListOptions(k), shop.catalogue.admitted(ItemFilter(**filters)), focus)
    ]


def test_an_item_is_like_its_twin_by_id_and_by_text_and_is_not_listed_itself(stored, shop):
    add(stored, shop, {"one": "Deluxe violin bow", "twin": "Deluxe violin bow"})
    focus = Focus.similar("alike", ["one", None, "#3"], ["", "Deluxe violin bow", "Deluxe violin bow"])
    by_id, by_text, reworded = ask(stored, shop, focus, 2000)
    assert "twin" in by_id[:3] and "one" not in by_id
    assert {"one", "twin"} <= set(by_text[:5]) and reworded[:5] == by_text[:5] and "#3" not in reworded
    with pytest.raises(InputError, match="no item 'other'; give its text"):
        ask(stored, shop, Focus.similar("alike", ["other"], [""]))


def test_together_follows_baskets_and_forgets_erased_users(stored, shop):
    """Those who bought #700 with #800 also bought #900, but on other days."""
    buyers, focus = [f"buyer {number}" for number in range(12)], Focus.similar("together", ["#700"], [""])
    days = np.repeat([31, 31, 32], len(buyers))
    shop.catalogue.observe(
        History.of(
            buyers * 3, np.repeat(["#700", "#800", "#900"], 12).astype(object), Action.PURCHASE, 4, START + DAY * days
        )
    )
    (listed,) = ask(stored, shop, focus, 200)
    assert listed.index("#800") < min(3, listed.index("#900"))
    assert "#800" not in ask(stored, shop, focus, exclude=["#800"])[0]
    shop.catalogue.forget(buyers)
    assert "#800" not in ask(stored, shop, focus)[0]


def test_an_id_comes_first_then_the_title_then_items_with_the_words(stored, shop):
    texts = {"a": "Us (2019). Horror", "b": "About us. Drama", "us": "Vintage guitar", "c": "M", "d": "C++ (a+b) [x]"}
    add(stored, shop, texts)
    first, *others = ask(stored, shop, Focus.search(["us", "m", "c++ (a+b) [x]", "#17"]))
    assert first[:2] == ["us", "a"] and [it[0] for it in others] == ["c", "d", "#17"]
    assert "b" in ask(stored, shop, Focus.search(["us"]), 2000)[0][:200]
    assert "a" not in ask(stored, shop, Focus.search(["us"]), exclude=["a"])[0]


@pytest.mark.parametrize("typed", ["xylophone", "xylophnoe", "xylophon", "xyllophone", "Xilophone"])
def test_a_mistyped_word_finds_a_posted_item_until_its_text_changes(stored, shop, typed):
    ask(stored, shop, Focus.search(["tent"]))
    add(stored, shop, {"new": "Xylophone. Made of wood"})
    assert ask(stored, shop, Focus.search([typed]))[0][0] == "new"
    add(stored, shop, {"new": "Compact tent"})
    assert not len(shop.catalogue.words.rows_with("xylophone")) and shop.catalogue.words.nearest("xylophon") is None


def test_taste_reorders_the_matches_and_nothing_else(stored, shop):
    everything, focus = shop.catalogue.ids[:1000], Focus.search(["compact"])

    def scored(user):
        users = UserContext.of(shop.learned, stored.shard.look_up([user]))
        (found,) = listings(shop, users, ListOptions(1000), shop.catalogue.admitted(ItemFilter(everything)), focus)
        return dict(zip(found.ids, found.scores, strict=True))

    camper, nobody = scored("camping-fan-0"), scored(None)
    count = sum(score > 4 for score in nobody.values())
    assert 10 < count < 500 and len(camper) == len(nobody)
    assert list(camper)[:count] != list(nobody)[:count] and set(list(camper)[:count]) == set(list(nobody)[:count])
    assert list(camper.values())[count:] == pytest.approx(list(nobody.values())[count:], abs=1e-4)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.sets(st.sampled_from(["red", "green", "blue"]), min_size=1)), max_size=30)
)
def test_a_words_items_follow_any_changes_of_text(stored, changes):
    catalogue = stored.new_recommender().catalogue
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "CHECKED", 0)
        patch.setattr(words, "SAMPLED", 1)
        for number, (item, colours) in enumerate(changes):
            said = ItemPatch(f"new {item}" if item else catalogue.ids[0], " ".join(sorted(colours)))
            catalogue.update(ItemUpdate(said, {"meaning": catalogue.columns.meaning.base[number].numpy()}))
            expected = [row for row, text in enumerate(catalogue.texts) if "red" in text.split()]
            assert catalogue.words.rows_with("red").tolist() == expected
