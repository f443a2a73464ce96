"""How an item's text fits the user's profile and the texts of their likes."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.items.catalogue import Catalogue
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned


class WordScores(NamedTuple):
    """BM25, each [users, items]."""

    of_profile: Tensor
    of_query: Tensor  # which adds the texts of the last likes


@once_per_batch
def history_meaning(learned: Learned, users: UserContext) -> Tensor:
    return normalize(learned.catalogue.columns.meaning.weighted_sums(users.likes))


@once_per_batch
def profile_meaning(learned: Learned, users: UserContext) -> Tensor:
    return learned.profile_encoder.meaning_of(users.profiles)


@once_per_batch
def word_scores(learned: Learned, users: UserContext) -> WordScores:
    catalogue = learned.catalogue
    words = catalogue.bm25.queries([*users.profiles, *users.queries(catalogue.texts)])
    return WordScores(*catalogue.sparse_products(_word_weights, words).split(len(users)))


def history_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return learned.catalogue.columns.meaning.products(history_meaning(learned, users), candidates.rows)


def profile_similarity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """It counts as far as the profile is novel. Training has already learned what its common terms mean."""
    profile = _novelty(learned, users) * profile_meaning(learned, users)
    return learned.catalogue.columns.meaning.products(profile, candidates.rows)


def bm25(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _novelty(learned, users) * candidates.pick(word_scores(learned, users).of_profile).log1p()


def novelty(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _novelty(learned, users)


@once_per_batch
def _novelty(learned: Learned, users: UserContext) -> Tensor:
    return torch.tensor([learned.profile_terms.novelty(profile) for profile in users.profiles])[:, None]


def _word_weights(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    return catalogue.bm25.index([catalogue.texts[row] for row in rows.tolist()])
