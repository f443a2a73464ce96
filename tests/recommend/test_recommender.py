import numpy as np
import pytest
import torch

from raysys.config.verbs import ListOptions
from raysys.data.actions import Action
from raysys.data.history import History
from raysys.data.instants import DAY
from raysys.data.patch import ItemPatch
from raysys.index.ranked import Ranked
from raysys.items.updates import ItemUpdate
from raysys.recommend import retrievers
from raysys.recommend.allowed import not_met
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, strangers
from raysys.recommend.fitting import fit_screen
from raysys.recommend.lists import listings
from raysys.recommend.recommender import Recommender
from raysys.recommend.scorer import Scorer
from tests.recommend.conftest import START, in_time, retrieving, traffic


def test_one_call_serves_every_sort_of_user_as_if_each_were_alone(recommender, users):
    options, admitted = ListOptions(8), recommender.catalogue.available
    lists = listings(recommender, users, options, admitted)
    assert users.is_new.tolist() == [False, True, True, True, False, False]
    evidence = ["+".join(listing.evidence) for listing in lists]
    assert evidence == ["fitted", "popularity", "profile", "history", "fitted+history+profile", "history"]
    for user, listing in enumerate(lists):
        (alone,) = listings(recommender, users.take(np.array([user])), options, admitted)
        np.testing.assert_allclose(alone.scores, listing.scores, atol=1e-4)
        assert len(listing.ids) == 8
        assert not users.history[[user]][:, recommender.catalogue.rows(listing.ids)].nnz


def test_several_choices_of_items_give_what_each_gives_alone(recommender, users):
    catalogue, options = recommender.catalogue, ListOptions(30, spread=0.5)
    choices = [catalogue.available & catalogue.cold, catalogue.available & ~catalogue.cold, catalogue.available]
    for admitted, ranked in zip(choices, recommender.rank_each(users, options, choices), strict=True):
        torch.testing.assert_close(ranked.scores, recommender.rank(users, options, admitted).scores)
        assert admitted[ranked.rows[ranked.listed]].all()


def test_a_known_user_who_takes_back_every_like_gets_the_popular_items(stored, recommender):
    ids, catalogue = ["camping-fan-0"], recommender.catalogue
    fitted = stored.shard.look_up(ids)
    trained = stored.shard.with_item_ids(fitted.events)
    dislikes = History.of(trained.user, trained.item, Action.DISLIKE, -1, np.nan)
    users = UserContext.of(recommender.learned, fitted, news=dislikes)
    ranked = recommender.rank(users, ListOptions(5), catalogue.available)
    assert ranked.scores.allclose(users.moment.standing().log_likes[ranked.rows])


@pytest.mark.parametrize("repeats", ["never", "allow", "only"])
def test_retrievers_that_reach_every_item_give_the_lists_of_the_whole_catalogue(
    recommender, users, repeats, monkeypatch
):
    options, admitted = ListOptions(20, repeats=repeats), recommender.catalogue.available
    whole = recommender.rank(users, options, admitted)
    monkeypatch.setattr(retrievers, "ALL_CANDIDATES", 0)
    found = retrieving(recommender).rank(users, options, admitted)
    torch.testing.assert_close(found.scores, whole.scores, atol=1e-3, rtol=1e-4)


def test_repeats_are_ranked_by_how_often_and_how_regularly_and_never_hold_a_dislike(stored):
    ids = ["weekly", "by fits", "once", "returned"]
    twins = with_twins(stored, ids)
    days = {"weekly": [0, 7, 14, 21], "by fits": [0, 1, 2, 21], "once": [21], "returned": [0]}
    bought = [(item, Action.PURCHASE, 4, day) for item, own in days.items() for day in own]
    items, actions, weights, times = zip(*bought, ("returned", Action.RETURN, -1, 1), strict=True)
    news = History.of(np.zeros(len(items), int), items, actions, weights, START + DAY * np.array(times))
    users = UserContext.of(twins.learned, strangers(twins.learned, 1), news=news, at=START + 28 * DAY)

    def listed(repeats):
        return listings(twins, users, ListOptions(1000, repeats=repeats), twins.catalogue.available)[0].ids

    assert listed("only") == ["weekly", "by fits", "once"]
    assert [item for item in listed("allow") if item not in ids] == listed("never")
    assert [item for item in listed("allow") if item in ids] == listed("only")


def test_a_bulk_of_new_items_shares_the_attention_of_a_few(stored):
    shares = []
    for count in (32, 640):
        twins = with_twins(stored, [f"twin {number}" for number in range(count)], published=START + 31 * DAY)
        users = UserContext.of(twins.learned, strangers(twins.learned, 1))
        (listing,) = listings(twins, users, ListOptions(1000), twins.catalogue.available)
        chances = torch.tensor(listing.scores).softmax(0)
        shares.append(float(chances[[item.startswith("twin") for item in listing.ids]].sum()))
    assert shares[1] == pytest.approx(shares[0], rel=0.01)


def with_twins(stored, ids, published=START):
    """A recommender with later items that differ only in their ids."""
    twins = in_time(stored)
    catalogue = twins.catalogue
    catalogue.observe(traffic(catalogue.ids, 0))
    placed = {
        name: column.gather([len(catalogue) - 1])[0].numpy() for name, column in catalogue.columns._asdict().items()
    }
    for item in ids:
        catalogue.update(ItemUpdate(ItemPatch(item, "Vintage guitar", published=published), placed))
    return twins


def test_the_union_lists_each_proposed_item_once():
    first = Ranked(torch.tensor([[2, 1, 0], [0, 1, 2]]), torch.tensor([[3, 2, -torch.inf], [-torch.inf] * 3]))
    second = Ranked(torch.tensor([[1], [3]]), torch.ones(2, 1)).padded(first.rows.shape[1])
    joined = Candidates.union("ab", Ranked(*(torch.stack(it, 1) for it in zip(first, second, strict=True))), 4)
    assert [rows[allowed].tolist() for rows, allowed in zip(joined.rows, joined.allowed, strict=True)] == [[1, 2], [3]]


@pytest.fixture
def screened(recommender, monkeypatch):
    """With a screen that lets a fifth of the catalogue in."""
    monkeypatch.setattr("raysys.recommend.recommender.SCREENED_IN", len(recommender.catalogue) // 5)
    scorer = Scorer.from_state(recommender.scorer.state())
    scorer.screen = fit_screen(scorer, [], 0, 0)
    return Recommender(recommender.learned, Scorer.from_state(scorer.state()))


@pytest.mark.parametrize("spread", [0, 10])
def test_a_screen_keeps_the_best_items_and_their_scores(recommender, screened, users, spread):
    options, admitted = ListOptions(2, spread=spread), recommender.catalogue.available
    whole = recommender.rank(users, options, admitted)
    assert screened.score(users, not_met(users, admitted), options).scores.shape[1] == len(admitted) // 5
    assert torch.isclose(screened.rank(users, options, admitted).scores, whole.scores, atol=1e-4).float().mean() > 0.8


def test_a_screen_fills_a_list_under_a_narrow_filter(recommender, screened, users):
    admitted = recommender.catalogue.available & (torch.arange(len(recommender.catalogue)) % 9 == 0)
    found, whole = (it.rank(users, ListOptions(2), admitted).scores for it in (screened, recommender))
    torch.testing.assert_close(found, whole, atol=1e-4, rtol=1e-4)
