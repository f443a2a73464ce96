import pytest
import torch

from raysys.evaluation import baselines
from raysys.recommend.allowed import not_met
from raysys.recommend.context import UserContext


@pytest.mark.parametrize("baseline", [baselines.content_cosine, baselines.content_neighbours, baselines.deepmusic])
def test_a_baselines_lists_are_those_of_all_items_at_once(stored, baseline, monkeypatch):
    catalogue, users = stored.catalogue, UserContext.of(stored.learned, stored.shard.look_up(stored.shard.ids()[:9]))
    choices, scores_of = [catalogue.cold, catalogue.available], baseline(catalogue, users, torch.Generator())
    whole = scores_of(torch.arange(len(catalogue)).numpy())
    monkeypatch.setattr(baselines, "BLOCK_ITEMS", 7)
    for admitted, found in zip(choices, baselines.lists_of(scores_of, users, choices, 10), strict=True):
        expected = whole.masked_fill(~not_met(users, admitted).of(), -torch.inf)
        torch.testing.assert_close(found.scores, expected.topk(10).values)
        torch.testing.assert_close(expected.gather(1, found.rows)[found.listed], found.scores[found.listed])


def test_scores_that_all_users_share_give_the_same_lists(stored):
    catalogue, users = stored.catalogue, UserContext.of(stored.learned, stored.shard.look_up(stored.shard.ids()[:9]))
    choices, scores = [catalogue.cold, catalogue.available], torch.randperm(len(catalogue)).float()
    expected = baselines.lists_of(lambda rows: scores[rows].repeat(len(users), 1), users, choices, 20)
    for found, theirs in zip(baselines.shared_lists(scores, users, choices, 20), expected, strict=True):
        assert found.scores.equal(theirs.scores) and found.rows[found.listed].equal(theirs.rows[theirs.listed])
