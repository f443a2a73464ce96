"""How an item's text fits what is known of the user."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from raysys.items.catalogue import Catalogue
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

STEP_BACK = 0.7  # of a like's weight, for each later one


@once_per_batch
def history_meaning(learned: Learned, users: UserContext) -> Tensor:
    return normalize(learned.catalogue.columns.meaning.weighted_sums(users.likes))


@once_per_batch
def profile_meaning(learned: Learned, users: UserContext) -> Tensor:
    return learned.profile_encoder.meaning_of(users.profiles)


def history_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return learned.catalogue.columns.meaning.products(history_meaning(learned, users), candidates.rows)


def recent_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    meaning = learned.catalogue.columns.meaning
    recent = normalize(meaning.weighted_sums(users.last.fading(STEP_BACK, len(meaning))))
    return meaning.products(recent, candidates.rows)


def nearest_trained(catalogue: Catalogue, queries: Tensor, count: int) -> Tensor:
    """Rows [queries, count], by meaning."""
    trained, count = len(catalogue.trained), min(count, len(catalogue.trained))
    if not catalogue.search.has_indexes:
        return catalogue.columns.meaning.products(queries)[:, :trained].topk(count).indices
    is_trained = pad(torch.ones(trained, dtype=torch.bool), (0, len(catalogue) - trained))
    return catalogue.search.nearest(catalogue.columns, "meaning", queries, 0.0, is_trained, count).rows
