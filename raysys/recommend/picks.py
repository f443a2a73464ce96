"""What a new user's first likes have in common. A log seldom shows it, since few users in it set out to say so."""

import math

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.items.catalogue import Catalogue
from raysys.items.likes import FEW_ARRIVALS, Pace
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

LEAST_PICKS = 2  # that make a theme
ODDS = 0.5  # that a user is after a given theme of their first like
STRAY = 1e-4  # the chance that a like of such a user lacks the theme
MOST_ODDS = 1000.0  # for one theme
NO_COHESION, FULL_COHESION = 0.02, 0.06
HEAD_START = 5.0  # about what a scorer without times puts between a hit and a new item


def has_picks(users: UserContext) -> np.ndarray:
    return users.is_new & (np.diff(users.likes.indptr) >= LEAST_PICKS)


@once_per_batch
def theme_fit(learned: Learned, users: UserContext) -> Tensor:
    """[users, items]: the log of how much likelier each item is for the themes that it shares with the picks."""
    fit = learned.catalogue.sparse_products(_themes_of, _theme_odds(learned.catalogue, users), squash=np.log1p)
    if users.moment.pace != Pace():
        return fit
    # Only a log with times teaches the scorer that a new item is no flop. Here a few that fit pass for hits.
    is_fresh = users.moment.is_fresh & learned.catalogue.available
    crowding = max(1, int(is_fresh.sum()) / FEW_ARRIVALS)
    return fit + is_fresh * fit.clamp(max=max(0, HEAD_START - math.log(crowding)))


def _theme_odds(catalogue: Catalogue, users: UserContext) -> sparse.csr_array:
    """[users, themes], by Bayes' rule.

    A user who is after a theme picks its items, where others meet one only by its share of all likes. So each pick
    with the theme divides the odds by that share, and each without it multiplies them by STRAY.
    """
    themes = catalogue.trained.themes
    owners, places = np.nonzero((users.last.rows >= 0) & has_picks(users)[:, None])
    by_pick = themes.of([catalogue.texts[row] for row in users.last.rows[owners, places].tolist()]).tocoo()
    shape = len(users), by_pick.shape[1]
    counts = sparse.csr_array((by_pick.data, (owners[by_pick.row], by_pick.col)), shape).tocoo()
    user, theme, having = (column[counts.data >= LEAST_PICKS] for column in (counts.row, counts.col, counts.data))
    lacking = np.bincount(owners, minlength=len(users))[user] - having
    odds = (ODDS * STRAY**lacking / themes.shares(theme) ** having).clip(max=MOST_ODDS)

    distinct, place = np.unique(theme, return_inverse=True)
    cohesion = themes.cohesion(distinct, catalogue.columns.meaning.base.numpy())[place]
    odds *= np.interp(cohesion, [NO_COHESION, FULL_COHESION], [0, 1])
    return sparse.csr_array((odds.astype(np.float32), (user, theme)), shape)


def _themes_of(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    return catalogue.trained.themes.of([catalogue.texts[row] for row in rows.tolist()]).T.tocsr()
