"""What tends to be liked after the user's last few likes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import SHOWN, lateness_after
from raysys.recommend.sequence import LENGTH, START, Sequences


@once_per_batch
def sequence_scores(learned: Learned, users: UserContext) -> Tensor:
    """Log-probabilities [users, items], where the trained items have 1 in all."""
    assert learned.sequence
    column = learned.catalogue.columns.sequence
    rows = pad(torch.from_numpy(users.last.rows), (0, 1), value=-1)[:, :LENGTH].flip(1)
    # The place before a user's oldest like is their start, and those before that are padding.
    is_padding = pad(rows[:, 1:] < 0, (0, 1))
    sequences = Sequences(torch.where(rows < 0, START, rows), is_padding, torch.zeros_like(is_padding))
    logits = column.products(learned.sequence(sequences, column.gather(rows.clamp(min=0)))[:, -1])
    return logits.sub_(logits[:, : len(column.base)].logsumexp(1, keepdim=True))


def sequence(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(sequence_scores(learned, users))


@once_per_batch
def next_like_scores(learned: Learned, users: UserContext) -> Tensor:
    """Log-probabilities [users, items]. The network does not know cold items, and they get 0."""
    cold, terms = learned.catalogue.cold, learned.profile_terms.matrix(users.profiles)
    shown, lateness = _last_warm_likes(users, cold), lateness_after(np.diff(users.likes.indptr))
    log_p = learned.next_likes(shown, terms, lateness, _strengths(users, shown))
    return pad(log_p, (0, len(cold) - log_p.shape[1])).masked_fill_(cold, 0)


def next_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(next_like_scores(learned, users))


def _last_warm_likes(users: UserContext, cold: Tensor) -> Tensor:
    """Rows [users, SHOWN], newest first and padded with -1."""
    rows = np.pad(users.last.rows, ((0, 0), (0, SHOWN)), constant_values=-1)
    rows[cold.numpy()[rows]] = -1
    return torch.from_numpy(np.take_along_axis(rows, np.argsort(rows < 0, axis=1, kind="stable")[:, :SHOWN], 1))


def _strengths(users: UserContext, shown: Tensor) -> Tensor:
    """The weights of those likes, scaled so that each user's mean is 1."""
    is_like = shown >= 0
    weights = torch.from_numpy(users.history.toarray()).gather(1, shown.clamp(min=0)) * is_like
    return weights * (is_like.sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9))
