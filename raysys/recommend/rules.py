"""What changes a list after scoring, as the request's options ask. The rules apply in the order listed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.picks import has_picks, theme_fit
from raysys.recommend.search import answering
from raysys.recommend.signals.counts import popularity
from raysys.recommend.signals.products import embeddings
from raysys.recommend.similar import relating
from raysys.recommend.wishes import wish_fit, wishfulness


class Scored(NamedTuple):
    users: UserContext
    candidates: Candidates
    scores: Tensor  # [users, candidates]


Rule = Callable[[Learned, Scored, ListOptions], Tensor]  # gives the new scores


def backbone_alone(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    """FilterLLM's own ranking, for all but new users."""
    if learned.settings.ranking.blend:
        return scored.scores
    is_new = torch.from_numpy(scored.users.is_new)[:, None]
    return torch.where(is_new, scored.scores, embeddings(learned, scored.users, scored.candidates))


def popularity_without_likes(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    """For a fitted user who has taken back every like. The scorer has never met such a user."""
    has_none = torch.from_numpy(scored.users.is_fitted & (scored.users.activity == 0))
    if not has_none.any():
        return scored.scores
    return torch.where(has_none[:, None], popularity(learned, scored.users, scored.candidates), scored.scores)


def follow_wish(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    """Among the items that fit a typed wish, the scorer's order stays."""
    if scored.users.searches or not wishfulness(learned, scored.users).any():
        return scored.scores
    return scored.scores + wish_fit(learned, scored.users, scored.candidates)


def follow_picks(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    if not has_picks(scored.users).any():
        return scored.scores
    return scored.scores + theme_fit(learned, scored.users, scored.candidates)


def share_out_novelty(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    """A bulk of new items gets the attention of as many as the log ever had at once, and not every place."""
    moment = scored.users.moment
    if (crowding := moment.fresh_count / moment.pace.arrivals) <= 1:
        return scored.scores
    return scored.scores.sub(moment.standing(scored.candidates.rows).is_fresh.float(), alpha=math.log(crowding))


def spread_exposure(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    spread = learned.settings.ranking.spread if options.spread is None else options.spread
    if not spread:
        return scored.scores
    return scored.scores.sub(popularity(learned, scored.users, scored.candidates), alpha=spread)


def follow_focus(learned: Learned, scored: Scored, options: ListOptions) -> Tensor:
    if not scored.users.looking:
        return scored.scores
    return (answering if scored.users.searches else relating)(learned, *scored)


RULES: tuple[Rule, ...] = (
    backbone_alone,
    popularity_without_likes,
    follow_wish,
    follow_picks,
    share_out_novelty,
    spread_exposure,
    follow_focus,
)
