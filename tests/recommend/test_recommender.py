import numpy as np
import torch

from raysys.config.verbs import ListOptions
from raysys.data.actions import Action
from raysys.data.history import History
from raysys.index.ranked import Ranked
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext


def test_one_call_serves_every_sort_of_user_as_if_each_were_alone(recommender, users):
    options, admitted = ListOptions(8), recommender.catalogue.available
    lists = recommender.recommend(users, options, admitted)
    assert users.cohorts.tolist() == ["known", "new", "new", "new", "known", "known"]
    evidence = ["+".join(listing.evidence) for listing in lists]
    assert evidence == ["fitted", "popularity", "profile", "history", "fitted+history", "history"]
    for user, listing in enumerate(lists):
        (alone,) = recommender.recommend(users.take(np.array([user])), options, admitted)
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
    trained = stored.shard.events(ids)
    dislikes = History.of(trained.user, trained.item, Action.DISLIKE, -1, np.nan)
    users = UserContext.of(recommender.learned, stored.shard.look_up(ids), later=dislikes.opinions_after(trained))
    ranked = recommender.rank(users, ListOptions(5), catalogue.available)
    assert ranked.scores.equal(catalogue.columns.popularity.gather(ranked.rows))


def test_the_union_lists_each_proposed_item_once():
    first = Ranked(torch.tensor([[2, 1, 0], [0, 1, 2]]), torch.tensor([[3, 2, -torch.inf], [-torch.inf] * 3]))
    joined = Candidates.union({"first": first, "second": Ranked(torch.tensor([[1], [3]]), torch.ones(2, 1))}, 4)
    assert [rows[allowed].tolist() for rows, allowed in zip(joined.rows, joined.allowed, strict=True)] == [[1, 2], [3]]
