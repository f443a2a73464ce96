"""How well items fit what a user has typed. A log cannot teach this, since nobody in it typed a wish."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.signals.text import nearest_trained, profile_meaning

NEAREST = 64  # items, whose mean says what the wish comes to in this catalogue
FEEDBACK = 0.75  # the weight of that mean, beside the wish's own words
BEST = 10
ENOUGH = 0.9  # of the best items' fit; from there on, how well an item is liked decides
STEEPNESS = 3.0
PENALTY = 4.0  # for each standard deviation by which an item falls short
KNOWN, NOVEL = 0.2, 0.5  # shares of novel words: up to the first a profile is no wish, and from the second all wish
SAMPLED = 4096  # trained items, at most, which set the scale


class Wishes(NamedTuple):
    """Each has a row for each user."""

    typical: Tensor  # the unit mean of the nearest items
    ceiling: Tensor  # of an item's cosine to the wish's own words
    weights: Tensor  # [users, 2]: of that cosine, and of the one to `typical`
    enough: Tensor  # the weighted sum from which an item fits


@once_per_batch
def wishfulness(learned: Learned, users: UserContext) -> np.ndarray:
    """[users], from 0 to 1. Training has already learned what its own profiles' terms mean."""
    if users.searches:
        return np.ones(len(users))
    return np.interp([learned.profile_terms.novelty(profile) for profile in users.profiles], [KNOWN, NOVEL], [0, 1])


def typical_of_wishes(learned: Learned, users: UserContext) -> Tensor:
    """[users, width], and zeros for a user without one."""
    has_one = torch.from_numpy(wishfulness(learned, users) > 0)[:, None]
    if not has_one.any():
        return torch.zeros(len(users), learned.catalogue.columns.meaning.width)
    return _wishes(learned, users).typical * has_one


def wish_fit(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """[users, candidates]: near 0 for an item that fits, and far below for the others."""
    strength = torch.from_numpy(wishfulness(learned, users)).float()[:, None]
    return PENALTY * strength * logsigmoid(STEEPNESS * wish_lead(learned, users, candidates)) / STEEPNESS


def wish_lead(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """[users, candidates]: by how many standard deviations each fits better than it has to."""
    meaning, wishes = learned.catalogue.columns.meaning, _wishes(learned, users)
    to_words = meaning.products(profile_meaning(learned, users), candidates.rows).minimum(wishes.ceiling)
    fit = wishes.weights[:, :1] * to_words + wishes.weights[:, 1:] * meaning.products(wishes.typical, candidates.rows)
    return fit - wishes.enough


@once_per_batch
def _wishes(learned: Learned, users: UserContext) -> Wishes:
    """The trained items set the scale, so a later one moves no other."""
    catalogue, said = learned.catalogue, profile_meaning(learned, users)
    meaning = catalogue.columns.meaning
    nearest = nearest_trained(catalogue, said, NEAREST)
    cosines = meaning.products(said, nearest)
    # A title that happens to share the wish's phrasing stands far out, and must not speak for it alone.
    ceiling = cosines.topk(min(BEST, cosines.shape[1])).values[:, -1:]
    shares = cosines.minimum(ceiling).clamp(min=0).square()
    typical = normalize((shares[..., None] * meaning.gather(nearest)).sum(1))

    sample = meaning.base[:: 1 + len(meaning.base) // SAMPLED].float()
    both = torch.stack([(said @ sample.T).minimum(ceiling), typical @ sample.T], 2)
    weights = torch.tensor([1 - FEEDBACK, FEEDBACK]) / both.std(1).clamp(min=1e-6)
    spread, centre = torch.std_mean((both * weights[:, None]).sum(2), 1, keepdim=True)
    weights, centre = weights / spread.clamp(min=1e-6), centre / spread.clamp(min=1e-6)

    likeliest = nearest_trained(catalogue, weights[:, :1] * said + weights[:, 1:] * typical, NEAREST)
    both = torch.stack([meaning.products(said, likeliest).minimum(ceiling), meaning.products(typical, likeliest)], 2)
    best = (both * weights[:, None]).sum(2).topk(min(BEST, both.shape[1])).values.mean(1, keepdim=True)
    return Wishes(typical, ceiling, weights, centre + ENOUGH * (best - centre))
