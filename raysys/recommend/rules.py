"""What changes a list after scoring, as the request's options ask. The rules apply in the order listed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import Cohort, UserContext
from raysys.recommend.learned import Learned


class Scored(NamedTuple):
    users: UserContext
    candidates: Candidates
    scores: Tensor  # [users, candidates]


Rule = Callable[[Learned, Scored, ListOptions], Tensor]  # gives the new scores


def popularity_without_likes(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    """For a known user who has taken back every like. Their scorer has never met such a user."""
    has_none = torch.from_numpy((scored.users.cohorts == Cohort.KNOWN) & (scored.users.activity == 0))
    return (
        torch.where(has_none[:, None], _popularity(learned, scored), scored.scores) if has_none.any() else scored.scores
    )


def spread_exposure(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    spread = learned.settings.ranking.spread if options.spread is None else options.spread
    return scored.scores.sub(_popularity(learned, scored), alpha=spread) if spread else scored.scores


def _popularity(learned: Learned, scored: Scored) -> Tensor:
    return scored.candidates.pick(learned.catalogue.columns.popularity.whole())


RULES: tuple[Rule, ...] = (popularity_without_likes, spread_exposure)
