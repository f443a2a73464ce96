"""How an item's text fits the user's profile and the texts of their likes."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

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


def word_scores(learned: Learned, texts: list[str]) -> Tensor:
    """BM25 [texts, items]."""
    return learned.catalogue.sparse_products(_word_weights, learned.catalogue.bm25.queries(texts))


def history_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return learned.catalogue.columns.meaning.products(history_meaning(learned, users), candidates.rows)


def recent_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    meaning = learned.catalogue.columns.meaning
    recent = normalize(meaning.weighted_sums(users.last.fading(STEP_BACK, len(meaning))))
    return meaning.products(recent, candidates.rows)


def profile_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """It counts as far as the profile is novel. Training has already learned what its common terms mean."""
    if not (novelty := _novelty(learned, users)).any():
        return novelty
    return learned.catalogue.columns.meaning.products(novelty * profile_meaning(learned, users), candidates.rows)


def bm25(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    if not (novelty := _novelty(learned, users)).any():
        return novelty
    return novelty * candidates.pick(word_scores(learned, users.profiles)).log1p()


def novelty(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _novelty(learned, users)


@once_per_batch
def _novelty(learned: Learned, users: UserContext) -> Tensor:
    return torch.tensor([learned.profile_terms.novelty(profile) for profile in users.profiles])[:, None]


def _word_weights(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    return catalogue.bm25.index([catalogue.texts[row] for row in rows.tolist()])
