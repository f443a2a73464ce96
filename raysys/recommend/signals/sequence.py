"""What tends to be liked after the user's last few likes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raysys.index.entries import entries_at
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import SHOWN, lateness_after
from raysys.recommend.sequence import LENGTH, START, Sequences


@once_per_batch
def sequence_states(learned: Learned, users: UserContext) -> Tensor:
    """[users, width]: after the last like of each."""
    assert learned.sequence
    column = learned.catalogue.columns.sequence
    rows = pad(torch.from_numpy(users.last.rows), (0, 1), value=-1)[:, :LENGTH].flip(1)
    # The place before a user's oldest like is their start, and those before that are padding.
    is_padding = pad(rows[:, 1:] < 0, (0, 1))
    sequences = Sequences(torch.where(rows < 0, START, rows), is_padding, torch.zeros_like(is_padding))
    return learned.sequence(sequences, column.gather(rows.clamp(min=0)))[:, -1]


def sequence(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Log-probabilities, where the trained items have 1 in all. A sample stands for those of a large catalogue."""
    column, states = learned.catalogue.columns.sequence, sequence_states(learned, users)
    logits = column.products(states, candidates.rows)
    if learned.retrieves:
        rows, log_counts = learned.catalogue.trained.sample
        of_trained = torch.addmm(torch.from_numpy(log_counts), states, column.gather(rows).T)
    else:
        of_trained = (logits if candidates.rows is None else column.products(states))[:, : len(column.base)]
    return logits.sub_(of_trained.logsumexp(1, keepdim=True))


@once_per_batch
def next_like_scores(learned: Learned, users: UserContext) -> Tensor:
    """Log-probabilities [users, slots]."""
    shown, terms = _last_warm_likes(users), learned.profile_terms.matrix(users.profiles)
    lateness = lateness_after(np.diff(users.likes.indptr))
    return learned.next_likes(learned.slots.of_rows(shown), terms, lateness, _strengths(users, shown))


def next_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """The network does not know cold items, and they get 0."""
    slots, rows = learned.slots, candidates.row_numbers.clamp(max=len(learned.catalogue.trained) - 1)
    log_p = next_like_scores(learned, users).gather(1, slots.by_item[rows].expand(len(users), -1))
    return log_p.add_(slots.log_shares[rows]).masked_fill_(users.moment.standing(candidates.rows).cold, 0)


def _last_warm_likes(users: UserContext) -> Tensor:
    """Rows [users, SHOWN], newest first and padded with -1."""
    rows = np.pad(users.last.rows, ((0, 0), (0, SHOWN)), constant_values=-1)
    rows[users.moment.standing_apart(rows.clip(min=0)).cold.numpy()] = -1
    return torch.from_numpy(np.take_along_axis(rows, np.argsort(rows < 0, axis=1, kind="stable")[:, :SHOWN], 1))


def _strengths(users: UserContext, shown: Tensor) -> Tensor:
    """The weights of those likes, scaled so that each user's mean is 1."""
    is_like = shown >= 0
    weights = entries_at(users.history, shown.clamp(min=0)) * is_like
    return weights * (is_like.sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9))
