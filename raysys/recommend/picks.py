"""What a new user's first likes have in common. A log seldom shows it, since few users in it set out to say so."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.keys import places_of
from raysys.items.catalogue import Catalogue
from raysys.items.likes import FEW_ARRIVALS, Pace
from raysys.items.themes import theme_members, themes_of
from raysys.recommend.candidates import Candidates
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


def theme_fit(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """[users, candidates]: the log of how much likelier each is for the themes that it shares with the picks."""
    if candidates.rows is None:
        fit = learned.catalogue.sparse_products(_members_among, _theme_odds(learned, users), squash=np.log1p)
    else:
        fit = _shared_odds(learned.catalogue, _theme_odds(learned, users), candidates.rows.numpy()).log1p_()
    if users.moment.pace != Pace():
        return fit
    # Only a log with times teaches the scorer that a new item is no flop. Here a few that fit pass for hits.
    crowding = max(1, users.moment.fresh_count / FEW_ARRIVALS)
    head_start = fit.clamp(max=max(0, HEAD_START - math.log(crowding)))
    return fit + users.moment.standing(candidates.rows).is_fresh * head_start


def _shared_odds(catalogue: Catalogue, odds: sparse.csr_array, rows: np.ndarray) -> Tensor:
    """[users, n], for each user's `rows` [users, n]. A text that came after training is read now."""
    sums = catalogue.trained.themes.products(odds, rows)
    later = np.array([row for row in np.unique(rows).tolist() if row in catalogue.written], int)
    if len(later):
        of_later, places = (odds @ _members_among(catalogue, later)).toarray(), places_of(later, rows)
        sums = np.where(places >= 0, np.take_along_axis(of_later, places, 1), sums)
    return torch.from_numpy(sums)


@once_per_batch
def _theme_odds(learned: Learned, users: UserContext) -> sparse.csr_array:
    """[users, themes], by Bayes' rule.

    A user who is after a theme picks its items, where others meet one only by its share of all likes. So each pick
    with the theme divides the odds by that share, and each without it multiplies them by STRAY.
    """
    catalogue, themes = learned.catalogue, learned.catalogue.trained.themes
    owners, places = np.nonzero((users.last.rows >= 0) & has_picks(users)[:, None])
    by_pick = themes_of([catalogue.texts[row] for row in users.last.rows[owners, places].tolist()]).tocoo()
    shape = len(users), by_pick.shape[1]
    counts = sparse.csr_array((by_pick.data, (owners[by_pick.row], by_pick.col)), shape).tocoo()
    user, theme, having = (column[counts.data >= LEAST_PICKS] for column in (counts.row, counts.col, counts.data))
    lacking = np.bincount(owners, minlength=len(users))[user] - having
    odds = (ODDS * STRAY**lacking / themes.shares(theme) ** having).clip(max=MOST_ODDS)

    distinct, place = np.unique(theme, return_inverse=True)
    cohesion = themes.cohesion(distinct, catalogue.columns.meaning.base.numpy())[place]
    odds *= np.interp(cohesion, [NO_COHESION, FULL_COHESION], [0, 1])
    return sparse.csr_array((odds.astype(np.float32), (user, theme)), shape)


def _members_among(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    return theme_members([catalogue.texts[row] for row in rows.tolist()])
