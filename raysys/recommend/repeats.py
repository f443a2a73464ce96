"""Scoring the items that a user has had before, by how often and how regularly they come back to each."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from raysys.index.entries import entries_at
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext

# Each input of the scorer's `again` network, with the weight that it starts from.
PRIORS = {
    "score": 0.3,
    "often": 2.0,
    "lately": 0.5,
    "regularity": 1.0,
    "overdue": 0.0,
    "waited": 0.0,
    "strength": 0.5,
    "comebacks": 0.0,
    "trend": 0.0,
    "loyalty": 0.0,
    "activity": 0.0,
    "absence": 0.0,
    "cold": 0.0,
}
LEVEL = -4.0  # that it starts from: about the score of a list's first new item
LATELY = 32  # windows, in which a visit fades by half
FEW = 0.1


def had_before(users: UserContext, admitted: Tensor) -> Candidates:
    """The `admitted` [items] among each user's likes, unless they are barred."""
    likes = (users.likes if users.barred is None else users.likes - users.likes * (users.barred != 0)).sorted_indices()
    counts = np.diff(likes.indptr)
    is_like = np.arange(counts.max(initial=1)) < counts[:, None]
    rows = np.zeros(is_like.shape, np.int64)
    rows[is_like] = likes.indices
    return Candidates(torch.from_numpy(is_like) & admitted[rows], torch.from_numpy(rows))


def describe(users: UserContext, had: Candidates, log_odds: Tensor) -> Tensor:
    """[PRIORS, users, candidates]. `log_odds` are the items' as if they were new, against all the new ones."""
    assert had.rows is not None
    moment, rows, habits = users.moment, had.rows.numpy(), _habits(users)
    items = moment.standing(had.rows)
    pairs = (np.arange(len(users))[:, None] << 32) + rows
    own = habits.reindex(pairs.ravel(), fill_value=0)
    visits = np.diff(users.visits.offsets)
    values = {
        **{name: column.to_numpy().reshape(rows.shape) for name, column in own.items()},
        "score": log_odds,
        "strength": entries_at(users.likes, had.rows).clamp(min=FEW).log(),
        "comebacks": ((items.comebacks + FEW) / (items.likes + 1)).log(),
        "trend": ((items.momentum[2] + FEW) / (items.momentum[4] + 1)).log(),
        "loyalty": np.log((1 + visits) / (1 + np.diff(users.likes.indptr)))[:, None],
        "cold": items.cold,
        "activity": np.log1p(users.activity)[:, None],
        "absence": np.log(moment.windows_since(users.last.times[:, :1]) + FEW),
    }
    return torch.stack([torch.tensor(np.asarray(values[name], np.float32)).expand(rows.shape) for name in PRIORS])


def _habits(users: UserContext) -> pd.DataFrame:
    """By `Visits.pairs`. Times are in windows of seconds."""
    moment, visits = users.moment, users.visits
    # A visit without a time is as old as the log, or has just happened.
    ago = (moment.at - np.nan_to_num(visits.time, neginf=moment.at - moment.pace.span, posinf=moment.at)).clip(min=0)
    frame = pd.DataFrame({"ago": ago / moment.pace.seconds}, visits.pairs)
    frame["lately"] = 0.5 ** (moment.windows_since(visits.time) / LATELY)
    gaps = -frame.groupby(level=0)["ago"].diff()
    frame["gap"] = gaps.where(gaps > FEW)  # a shorter one is within a visit
    pairs = frame.groupby(level=0)
    waited, usual = pairs["ago"].min(), pairs["gap"].mean()
    habits = {
        "often": np.log(pairs.size()),
        "lately": np.log1p(pairs["lately"].sum()),
        "regularity": 1 / (1 + pairs["gap"].std() / usual),
        "overdue": np.log((waited + FEW) / usual).clip(-3, 3),
        "waited": np.log(waited.clip(upper=moment.pace.span / moment.pace.seconds) + FEW),
    }
    return pd.DataFrame(habits).fillna(0)
