import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raysys.data.columns import profile_text
from raysys.data.pairs import Pairs
from raysys.newcomers import next_likes
from raysys.newcomers.attributes import Attributes, common_attributes, count_attributes
from raysys.newcomers.replay import Timeline
from raysys.newcomers.retrieval import Bm25, nearest, union
from raysys.ranking.ranker import Ranked
from raysys.training.reranking import calibrate


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(any))
def test_a_replay_shows_the_likes_just_before_those_it_asks_for(lengths):
    user = np.repeat(np.arange(len(lengths)), lengths)
    order = np.concatenate([np.arange(length)[::-1] for length in lengths])
    pairs = Pairs(
        pd.RangeIndex(len(lengths)),
        np.arange(len(lengths)),
        user,
        100 * user + order,
        np.ones(len(user)),
        0 * user,
        1.0 * order,
    )
    timeline = Timeline(pairs, np.random.default_rng(0))
    for user, cut, shown, ahead in zip(*timeline.mixed(20), strict=True):
        now = 100 * user + cut
        assert timeline.items(shown[shown >= 0]).tolist() == [now - 1 - back for back in range((shown >= 0).sum())]
        assert (shown >= 0).sum() <= cut
        assert timeline.items(ahead[ahead >= 0]).tolist() == list(range(now, min(now + 10, 100 * user + lengths[user])))


def test_attributes_are_what_many_users_share():
    profile = profile_text({"User ID": "7", "Age": "25", "job": "cook", "note": "x"}, ["age", "job"])
    assert profile == "age: 25, job: cook"
    attributes = Attributes(common_attributes(count_attributes([profile] * 5 + ["my secret"] * 4)))
    assert set(attributes.terms) == {"age", "25", "age 25", "job", "cook", "job cook"}
    assert [attributes.novelty(text) for text in (profile, "cook dramas", "")] == [0, 0.5, 0]


def test_bm25_follows_its_formula_with_frozen_statistics():
    texts = ["red tent tent", "blue drum", "red drum"]
    expected = math.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / (7 / 3)))
    bm25 = Bm25(texts)
    assert (bm25.queries(["Tent"]) @ bm25.index(texts)).toarray()[0].tolist() == pytest.approx([expected, 0, 0])
    grown = (bm25.queries(["Tent"]) @ bm25.index([*texts, "tent"])).toarray()[0]
    assert grown[0] == pytest.approx(expected)
    assert grown[3] > 0


def test_embedding_search_filters_first_and_the_union_lists_each_item_once():
    allowed = torch.tensor([[False, True, True, False], [True] * 4])
    found = nearest(torch.tensor([[4.0, 2, 3, 1], [0, 0, 0, 0]]), torch.eye(4), allowed, 3)
    assert found.rows[0, :2].tolist() == [2, 1]
    assert found.scores.isfinite().sum(1).tolist() == [2, 0]
    joined = union([found, Ranked(torch.tensor([[1], [3]]), torch.ones(2, 1))], 4)
    assert [rows[scores.isfinite()].tolist() for rows, scores in zip(*joined, strict=True)] == [[1, 2], [3]]


def test_the_sampled_normaliser_is_close_to_the_full_one(monkeypatch):
    torch.manual_seed(0)
    network, state, items = next_likes.NextLikes(5000, 1), torch.randn(4, next_likes.WIDTH), torch.randint(5000, (4, 3))
    proposal = torch.nn.functional.normalize(torch.rand(5000) + 0.2, p=1, dim=0)
    sampled = network.log_probabilities(state, items, proposal)
    monkeypatch.setattr(next_likes, "SOFTMAX_ITEMS", 5000)
    torch.testing.assert_close(sampled, network.log_probabilities(state, items, proposal), atol=0.06, rtol=0)


@pytest.mark.parametrize("informative", [True, False])
def test_a_reranker_gets_weight_only_if_it_knows_something(informative):
    random = np.random.default_rng(0)
    scores, hidden, noise = np.sort(random.normal(size=(1500, 40)))[:, ::-1], *random.normal(size=(2, 1500, 40))
    chance = 1 / (1 + np.exp(4.5 - scores - hidden))
    logits = 5 * (hidden if informative else noise) + 3
    calibration, quality = calibrate(scores, logits, (random.random(chance.shape) < chance) * 1.0, [10, 40])
    assert calibration.probabilities(logits).mean() == pytest.approx(chance.mean(), rel=0.1)
    assert 5 * calibration.weight * abs(calibration.slope) == pytest.approx(float(informative), abs=0.2)
    if informative:
        assert (calibration.pool, quality[40] > quality[0] + 0.05) == (40, True)
