"""The scale of ratings, and the columns that may hold ratings, types or quantities."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysys.config import Settings
from raysys.data.interactions import held_out_likes, read_history, read_interactions
from raysys.errors import InputError

STARS = [1] * 5 + [2] * 10 + [3] * 25 + [4] * 35 + [5] * 25
TENS = np.repeat(range(1, 11), [12, 11, 18, 34, 67, 129, 222, 241, 140, 124]).tolist()


def log(**columns):
    return pd.DataFrame(columns).assign(user_id="u", item_id=lambda rows: rows.index)


def in_interactions(table, settings):
    return read_interactions(table, "interactions", settings).query("weight > 0")["item_id"]


def in_truth(table, settings):
    return held_out_likes(table, "truth", settings)[0]["item_id"]


def in_history(table, settings):
    opinions = read_history(table, settings).opinions()
    return opinions.item[opinions.weight > 0]


def liked(table, values=None, reader=in_interactions):
    """The rows that are likes."""
    return sorted(map(int, reader(table, Settings().with_values(values or {}))))


def from_on(ratings, like):
    return [row for row, rating in enumerate(ratings) if rating >= like]


@pytest.mark.parametrize("reader", [in_interactions, in_truth, in_history])
@pytest.mark.parametrize(
    ("ratings", "strays", "top"),
    [
        (STARS, [10], 5),
        (STARS, [99, 9, 45], 5),
        (STARS, [99] * 80, 5),
        (STARS * 20, [6, 7, 10], 5),
        ([5, 3, 4, 2], [9], 5),
        (TENS, [99], 10),
        (TENS, [999], 10),
        ([0, 1] * 30, [5], 1),
    ],
)
def test_stray_ratings_are_named_and_set_no_scale(reader, ratings, strays, top):
    table = log(rating=ratings + strays)
    with pytest.raises(
        InputError, match=f"row {len(ratings) + 1}: rating '{strays[0]}' is off the scale, .* to {top};"
    ):
        liked(table, reader=reader)
    like = {1: 1, 5: 4, 10: 7}[top]
    assert liked(table, {"read.unrated": strays}, reader) == from_on(ratings + strays, like)


@pytest.mark.parametrize(
    ("ratings", "like"),
    [
        (np.repeat(range(1, 11), [400, 400, 300, 200, 100, 30, 10, 3, 0, 1]).tolist(), 7),
        (np.repeat(range(1, 6), [900, 80, 20, 4, 1]).tolist(), 4),
        ([2, 4, 6, 8, 10] * 9, 7),
        ([3, 9], 7),
        ([1, 5] * 30, 4),
        ([0, *TENS], 7),
        (list(range(-10, 11)), 7),
        ([-1, 0, 1] * 9, 1),
        ([False, True, True], 1),
        (list(range(1, 101)), 70),
    ],
)
def test_honest_scales_need_no_setting(ratings, like):
    assert liked(log(rating=ratings)) == from_on(ratings, like)


def test_any_other_scale_needs_only_its_lowest_like():
    assert liked(log(rating=[0, 1, 2, 3]), {"data.min_rating": 2}) == [2, 3]


def test_a_databases_null_is_an_empty_cell():
    assert liked(log(rating=["2", "NULL", "5"], type=["", "\\N", "view"], timestamp="NaN")) == [1, 2]


@given(st.sampled_from([(5, 4), (10, 7), (100, 70)]), st.integers(40, 400), st.integers(0, 999))
def test_a_stray_never_changes_the_likes_in_silence(scale, rows, seed):
    top, like = scale
    random = np.random.default_rng(seed)
    ratings = [*(1 + random.binomial(top - 1, random.beta(4, 2, rows))), top]
    assert liked(log(rating=ratings)) == from_on(ratings, like)
    with pytest.raises(InputError, match=f"row {rows + 2}: rating"):
        liked(log(rating=[*ratings, random.integers(top + 1, 20 * top)]))


def test_test_rows_do_not_set_the_scale():
    table = log(rating=STARS + TENS, split=["train"] * len(STARS) + ["test"] * len(TENS))
    with pytest.raises(InputError, match="off the scale, which goes up to 5"):
        liked(table, reader=in_truth)


def test_a_history_is_held_to_the_scale_of_training():
    trained = {"data.min_rating": 4, "data.max_rating": 5}
    assert liked(log(rating=[1, 2, 4]), trained, in_history) == [2]
    with pytest.raises(InputError, match="row 2: rating '9' is off the scale"):
        liked(log(rating=[5, 9]), trained, in_history)


@pytest.mark.parametrize("reader", [in_interactions, in_truth, in_history])
@pytest.mark.parametrize(("ratings", "like", "marks"), [(TENS, 7, [0] * 600), (TENS, 7, [-1]), (STARS, 4, [0])])
def test_a_mark_that_may_mean_not_rated_asks(reader, ratings, like, marks):
    table, mark = log(rating=ratings + marks), marks[0]
    with pytest.raises(InputError, match=rf"row {len(ratings) + 1}: rating '{mark}' .*read.unrated=\[{mark}\]"):
        liked(table, reader=reader)
    with pytest.raises(InputError, match="could mean not rated"):
        liked(table, {"data.min_rating": like + 1}, reader)
    assert liked(table, {"read.unrated": []}, reader) == from_on(ratings, like)
    assert liked(table, {"read.unrated": [mark]}, reader) == from_on(ratings + [like] * len(marks), like)


@pytest.mark.parametrize(
    "column",
    [
        {"overall": [2, 5]},
        {"Book-Rating": [3, 9]},
        {"interaction_type": ["dislike", "view"]},
        {"Quantity": [-1, 6]},
        {"QTY": [-1, 6]},
    ],
)
def test_usual_names_of_ratings_types_and_quantities_are_read(column):
    assert liked(log(**column)) == [1]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("score", [2, 5], "rating"),
        ("myRating", [2, 5], "rating"),
        ("clicked", [False, True], "weight"),
        ("IS_CLICK", [0, 1], "weight"),
        ("status", ["return", "order"], "type"),
        ("qty_shipped", [-1, 2], "quantity"),
    ],
)
def test_a_column_that_may_tell_likes_from_the_rest_is_not_ignored_unasked(name, cells, role):
    table = log(**{name: cells})
    with pytest.raises(InputError, match=f"--column {role}={name}, or ignore it with --column {role}=$"):
        liked(table)
    assert liked(table, {f"read.columns.{role}": name}) == [1]
    assert liked(table, {f"read.columns.{role}": ""}) == [0, 1]


def test_a_column_named_for_one_role_fills_no_other():
    assert liked(log(quantity=[2, 5]), {"read.columns.rating": "quantity"}) == [1]
