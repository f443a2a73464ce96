import pandas as pd
import pytest

from raysys.config import Settings
from raysys.data.interactions import distinct_pairs, interactions_table, parse
from raysys.data.ratings import lowest_like
from raysys.errors import InputError


def parsed(values=None, **columns):
    settings = Settings().with_values(values or {})
    frame = pd.DataFrame({"user_id": "u", "item_id": "i", **columns})
    return parse(interactions_table(frame, settings.read).first(), settings)


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [(["1", "3,5", "4", "5"], [0, 0, 1, 1]), ([0, 5, 6, 7, 10], [0, 0, 0, 1, 1]), ([-1, 0, 1], [0, 0, 1])],
)
def test_a_low_rating_is_no_like_on_any_scale(ratings, liked):
    rows = parsed(item_id=list(map(str, range(len(ratings)))), rating=ratings)
    assert (distinct_pairs(rows, lowest_like(rows["rating"].max(), None))["weight"] > 0).tolist() == liked


def test_an_unknown_scale_needs_the_setting():
    with pytest.raises(InputError, match="min_rating"):
        lowest_like(3, None)
    assert lowest_like(3, 2) == 2


def test_types_become_weights():
    rows = parsed({"data.types.Gift": 9}, type=["View", "add_to_cart", "purchase", "dislike", "gift", None])
    assert rows["weight"].tolist() == [1, 2, 4, -1, 9, 1]


def test_spellings_of_a_time_agree():
    times = ["1706832000", "2024-02-02", "2024-02-02T01:00:00+01:00", "2 Feb 2024", "2024/02/02", "02.02.2024"]
    assert set(parsed({"read.date_order": "dmy"}, timestamp=times)["timestamp"]) == {1706832000}
    assert parsed({"read.date_order": "dmy"}, timestamp=["01/02/2024"])["timestamp"].item() == 1706832000 - 86400


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"rating": ["4", "good"]}, "row 2: rating 'good' is not a number"),
        ({"weight": ["1,234"]}, "row 1: weight '1,234' is ambiguous"),
        ({"split": ["train", "dev"]}, "row 2: unknown split 'dev'"),
        ({"type": ["report"]}, "row 1: unknown type 'report'"),
        ({"timestamp": ["01/02/2024"]}, "row 1.*read.date_order"),
        ({"timestamp": ["964,982,703"]}, "row 1: timestamp '964,982,703' is not a time"),
        ({"timestamp": ["soon"]}, "row 1: timestamp 'soon' is not a time"),
    ],
)
def test_bad_cells_are_named(columns, message):
    with pytest.raises(InputError, match=message):
        parsed(**columns)


def test_repeats_keep_the_earliest_split_the_strongest_like_and_a_return():
    rows = parsed(
        item_id=["a", "a", "b", "b", "c", "c", "d"],
        type=["view", "purchase", "purchase", "return", "view", "purchase", "view"],
        split=["train", "train", "train", "train", "train", "warm_val", "cold_val"],
    )
    merged = distinct_pairs(rows, None).sort_values("item_id")
    assert merged[["weight", "split"]].to_numpy(float).round(2).tolist() == [[2.39, 0], [-1, 0], [1, 0], [1, 1]]
