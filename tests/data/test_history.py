import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysys.config import Settings
from raysys.data.actions import Action, action_of, type_weights
from raysys.data.columns import plain
from raysys.data.history import History, damp
from raysys.data.interactions import read_interactions
from tests.reference import TYPES, weight_of


def weight_in_table(**columns):
    table = pd.DataFrame({"user_id": "u", "item_id": "i", **columns})
    return read_interactions(table, "interactions", Settings())["weight"].sum()


@pytest.mark.parametrize(
    ("columns", "weight"),
    [
        ({"rating": [2, 5]}, 1),
        ({"rating": [5, 2], "timestamp": [1.8e9, 1.7e9]}, 1),
        ({"rating": [5, 2]}, -1),
        ({"rating": [5, 2, None]}, -1),
        ({"type": ["purchase"] * 5 + ["return"]}, 4),
        ({"type": ["purchase", "return"]}, -1),
        ({"type": ["purchase", "return", "purchase"]}, 4),
        ({"type": ["purchase", "purchase", "return"], "rating": [5, 5, None]}, 4),
        ({"type": ["play"] * 50 + ["skip"]}, 1),
        ({"type": ["play", "skip"], "weight": [50, 1]}, 50),
        ({"type": ["play", "skip"]}, -1),
        ({"type": ["dislike", "view", "view"]}, -1),
        ({"type": ["purchase", "view"]}, 4),
        ({"type": ["add_to_cart", "remove_from_cart"]}, 1),
        ({"type": ["add_to_cart", "remove_from_cart", "add_to_cart"]}, 2),
        ({"quantity": [12, -2]}, 4),
        ({"quantity": [12, -12]}, -1),
        ({"weight": [3, -1]}, -1),
        ({"weight": [-1, 3]}, 3),
    ],
)
def test_what_a_pairs_rows_come_to(columns, weight):
    assert weight_in_table(**columns) == pytest.approx(damp(np.array(weight)))


EVENTS = st.lists(
    st.tuples(st.sampled_from("uv"), st.sampled_from("ab"), st.sampled_from(TYPES), st.integers(0, 9)), max_size=30
)


def history(events):
    users, items, types, times = zip(*events, strict=True) if events else [()] * 4
    weights = [type_weights({})[plain(it)] for it in types]
    return History.of(users, items, list(map(action_of, map(plain, types), weights, strict=True)), weights, times)


def found(events):
    return {(user, item): weight for user, item, weight, _ in zip(*events.opinions(), strict=True)}


def expected(events):
    ordered = sorted(events, key=lambda event: event[3])
    weights = {pair: weight_of([it[2] for it in ordered if it[:2] == pair]) for pair in {it[:2] for it in events}}
    return {pair: damp(np.array(weight)).item() for pair, weight in weights.items() if weight}


@settings(max_examples=300)
@given(EVENTS)
def test_any_events_follow_the_reference(events):
    assert found(history(events)) == expected(events)


@settings(max_examples=300)
@given(EVENTS, EVENTS, st.integers(0, 30))
def test_news_counts_once_whether_or_not_the_model_was_trained_on_some_of_it(log, live, exported):
    live = [(*event[:3], 10 + number) for number, event in enumerate(live)]
    trained = history(log + live[:exported])
    assert found(trained) | found(trained.merge(history(live))) == expected(log + live)


def test_the_latest_items_come_with_all_their_events_and_those_without_a_time_are_the_newest():
    news = History.of([0, 1, 0, 0, 0], ["b", "c", "d", "a", "d"], Action.VIEW, 1, [np.nan, 5, 7, 6, 8])
    assert news.latest(2).item.tolist() == ["c", "d", "d", "b"]
    assert not len(news.latest(0).item)
