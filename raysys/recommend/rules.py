"""What changes a list after scoring, as the request's options ask. The rules apply in the order listed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import Cohort, UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.signals.counts import popularity


class Scored(NamedTuple):
    users: UserContext
    candidates: Candidates
    scores: Tensor  # [users, candidates]


Rule = Callable[[Learned, Scored, ListOptions], Tensor]  # gives the new scores


def popularity_without_likes(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    """For a known user who has taken back every like. Their scorer has never met such a user."""
    has_none = torch.from_numpy((scored.users.cohorts == Cohort.KNOWN) & (scored.users.activity == 0))
    if not has_none.any():
        return scored.scores
    return torch.where(has_none[:, None], popularity(learned, scored.users, scored.candidates), scored.scores)


def spread_exposure(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    spread = learned.settings.ranking.spread if options.spread is None else options.spread
    if not spread:
        return scored.scores
    return scored.scores.sub(popularity(learned, scored.users, scored.candidates), alpha=spread)


RULES: tuple[Rule, ...] = (popularity_without_likes, spread_exposure)
