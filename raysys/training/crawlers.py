"""Accounts that like most of the catalogue. They say nothing of taste, and would top every audience."""

import numpy as np
import pandas as pd

from raysys.data.actions import Action
from raysys.data.columns import ACTION, RATING, USER, WEIGHT
from raysys.data.interactions import distinct_pairs

CRAWLERS = "accounts that like most of the catalogue"
MOST_OF_CATALOGUE = 0.6
# In a small catalogue, ordinary users like most of it.
TIMES_TYPICAL = 4
LEAST_LIKES = 30


def without_crawlers_likes(rows: pd.DataFrame, items: int, min_rating: float | None) -> tuple[pd.DataFrame, int]:
    """The parsed rows of a fair sample of users, and the number of crawlers. Theirs become dislikes."""
    lengths = rows[USER].value_counts()
    limit = max(MOST_OF_CATALOGUE * items, TIMES_TYPICAL * lengths.median(), LEAST_LIKES)
    pairs = distinct_pairs(rows[rows[USER].isin(lengths.index[lengths > limit])], min_rating)
    likes = pairs.loc[pairs[WEIGHT] > 0, USER].value_counts()
    crawlers = likes.index[likes > limit]
    if len(crawlers):
        rows = rows.copy()
        theirs = rows[USER].isin(crawlers)
        for column, value in {ACTION: int(Action.DISLIKE), WEIGHT: -1, RATING: np.nan}.items():
            rows.loc[theirs, column] = value
    return rows, len(crawlers)
