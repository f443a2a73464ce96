"""How well items fit what a user has typed. A log cannot teach this, since nobody in it typed a wish."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, logsigmoid, normalize

from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.signals.text import profile_meaning

NEAREST = 64  # items, whose mean says what the wish comes to in this catalogue
FEEDBACK = 0.75  # the weight of that mean, beside the wish's own words
BEST = 10
ENOUGH = 0.9  # of the best items' fit; from there on, how well an item is liked decides
STEEPNESS = 3.0
PENALTY = 4.0  # for each standard deviation by which an item falls short
KNOWN, NOVEL = 0.2, 0.5  # shares of novel words: up to the first a profile is no wish, and from the second all wish


@once_per_batch
def wishfulness(learned: Learned, users: UserContext) -> np.ndarray:
    """[users], from 0 to 1. Training has already learned what its own profiles' terms mean."""
    return np.interp([learned.profile_terms.novelty(profile) for profile in users.profiles], [KNOWN, NOVEL], [0, 1])


@once_per_batch
def wish_fit(learned: Learned, users: UserContext) -> Tensor:
    """[users, items]: near 0 for an item that fits, and far below for the others. The trained items set the scale."""
    meaning, strength = learned.catalogue.columns.meaning, torch.from_numpy(wishfulness(learned, users)).float()
    trained = len(meaning.base)

    def standard(scores: Tensor) -> Tensor:
        spread, centre = torch.std_mean(scores[:, :trained], 1, keepdim=True)
        return (scores - centre) / spread.clamp(min=1e-6)

    cosines = meaning.products(profile_meaning(learned, users))
    nearest = cosines[:, :trained].topk(min(NEAREST, trained))
    # A title that happens to share the wish's phrasing stands far out, and must not speak for it alone.
    ceiling = nearest.values[:, :BEST][:, -1:]
    cosines, weights = cosines.minimum(ceiling), nearest.values.minimum(ceiling).clamp(min=0).square()
    typical = normalize(embedding_bag(nearest.indices, meaning.base, per_sample_weights=weights, mode="sum"))
    fit = standard(torch.lerp(standard(cosines), standard(meaning.products(typical)), FEEDBACK))
    enough = ENOUGH * fit[:, :trained].topk(min(BEST, trained)).values.mean(1, keepdim=True)
    return PENALTY * strength[:, None] * logsigmoid(STEEPNESS * (fit - enough)) / STEEPNESS
