"""Pages, groups, diversity and reasons, in a catalogue that is scored whole and in one that is retrieved from."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from raysys.config.verbs import ListOptions
from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.items.filters import ItemFilter, parse_where
from raysys.items.updates import ItemUpdate
from raysys.recommend.focus import Focus
from raysys.recommend.lists import listings
from tests.recommend.conftest import USERS, context, in_time, post, retrieving, traffic

POSTED = 1500
VIEWING = Focus.viewing([["#7"], [], ["#8", "#9", "unknown"], [], [], ["#1"]])


@pytest.fixture(scope="module", params=["whole", "retrieved"])
def shop(stored, request):
    recommender = retrieving(in_time(stored)) if request.param == "retrieved" else in_time(stored)
    post(recommender.catalogue, range(POSTED))
    recommender.catalogue.observe(traffic(recommender.catalogue.ids[:400], 0))
    return recommender


def listed(stored, shop, options, focus=None, wanted=None, **more):
    admitted = shop.catalogue.admitted(wanted or ItemFilter())
    return listings(shop, context(stored, shop, ["#5", "#6"]), options, admitted, focus, **more)


@pytest.mark.parametrize(
    ("options", "focus"),
    [
        ({}, None),
        ({"diversity": 0.5}, None),
        ({"group_by": "family", "diversity": 0.1}, None),
        ({"repeats": "allow"}, VIEWING),
    ],
)
def test_pages_neither_repeat_nor_skip(stored, shop, options, focus):
    whole = listed(stored, shop, ListOptions(270, **options), focus)
    pages = [listed(stored, shop, ListOptions(90, offset=offset, **options), focus) for offset in (0, 90, 180)]
    for own, *parts in zip(whole, *pages, strict=True):
        assert [item for part in parts for item in part.ids] == own.ids and len(set(own.ids)) == 270
        assert own.scores == sorted(own.scores, reverse=True)


def test_a_page_past_the_end_is_empty(stored, shop):
    few = ItemFilter(where=parse_where("number<4"))
    lengths = [len(listed(stored, shop, ListOptions(3, offset=it), wanted=few)[1].ids) for it in (0, 3, 6, 10**9)]
    assert lengths == [3, 1, 0, 0]


def test_each_group_is_listed_once_however_far_down_its_best_item_is(stored, shop):
    posted = ItemFilter(where=parse_where("number>=0"))
    for listing in listed(stored, shop, ListOptions(10, group_by="Last"), wanted=posted):
        assert sorted(int(item[1:]) == POSTED - 1 for item in listing.ids) == [False, True]
    plain, grouped = (
        listed(stored, shop, it, wanted=posted)[0].ids for it in (ListOptions(99), ListOptions(9, group_by="family"))
    )
    best_of_each = {int(item[1:]) // 3: item for item in reversed(plain)}
    assert grouped == sorted(best_of_each.values(), key=plain.index)[:9]


def test_an_item_without_the_attribute_is_a_group_of_its_own(stored, shop):
    trained = ItemFilter(among=shop.catalogue.ids[:20])
    plain, grouped = (listed(stored, shop, ListOptions(10, group_by=it), wanted=trained)[1].ids for it in (None, "odd"))
    assert plain == grouped


def test_grouping_by_what_no_item_has_is_refused(stored, shop):
    with pytest.raises(InputError, match="group_by: no item has the attribute 'colour'"):
        listed(stored, shop, ListOptions(group_by="colour"))


def test_diversity_keeps_the_first_item_and_lists_fewer_that_are_alike(stored, shop):
    def likeness(listing):
        vectors = shop.catalogue.columns.meaning.gather(shop.catalogue.rows(listing.ids))
        return float((vectors @ vectors.T).tril(-1).amax(1).mean())

    plain, varied = (listed(stored, shop, ListOptions(10, diversity=it)) for it in (0, 1))
    assert [it.ids[0] for it in plain] == [it.ids[0] for it in varied]
    assert np.mean(list(map(likeness, varied))) < 0.8 * np.mean(list(map(likeness, plain)))


def test_what_is_viewed_is_never_listed_and_moves_no_other_users_list(stored, shop):
    options = ListOptions(len(shop.catalogue), repeats="allow")
    liked_too = Focus.viewing([[], [], [], ["#5", "#7"], [], []])
    plain, viewing = (listed(stored, shop, options, focus) for focus in (None, liked_too))
    assert set(plain[3].ids) - set(viewing[3].ids) == {"#5", "#7"} and viewing[3].evidence == ["history", "viewing"]
    first_pages = (listed(stored, shop, replace(options, k=5), focus)[0] for focus in (None, liked_too))
    np.testing.assert_allclose(*(it.scores for it in first_pages), atol=1e-4)


def test_reasons_are_the_users_own_likes_and_never_removed_ones(stored):
    shop = in_time(stored)
    catalogue, (tent, guitar) = shop.catalogue, ("Compact tent", "Vintage guitar")
    users = context(stored, shop, [tent, guitar])

    def explained():
        return listings(shop, users, ListOptions(1000, repeats="allow"), catalogue.available, because=True)

    for user, listing in enumerate(lists := explained()):
        liked = {catalogue.ids[row] for row in users.likes[[user]].indices}
        assert all(set(named) <= liked and bool(named) == bool(liked) for named in listing.because.values())
        assert list(listing.because) == listing.ids and max(map(len, listing.because.values())) <= 3
    picker = lists[list(USERS).index("picker")]
    assert [picker.because[item][0] for item in (tent, guitar)] == [tent, guitar]
    catalogue.update(ItemUpdate(ItemPatch(tent, removed=True)))
    assert torch.equal(catalogue.available[-2:], torch.tensor([False, True]))
    assert {item for named in explained()[3].because.values() for item in named} == {guitar}
