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

COMPARED = 16  # of a user's last likes
SQUASH = 100.0  # means of cubed cosines are linear below its inverse and logarithmic above


class Nearness(NamedTuple):
    """Of each item to a user's last likes, each [users, items]."""

    last: Tensor
    recent: Tensor
    fresh: Tensor
    nearest: Tensor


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


@once_per_batch
def _nearness(learned: Learned, users: UserContext) -> Nearness:
    meaning, found = learned.catalogue.columns.meaning, torch.zeros(4, len(users), len(learned.catalogue))
    rows, times = (it[:, :COMPARED] for it in users.last)
    back, windows = np.arange(rows.shape[1]), users.moment.windows_since(times)
    weights = np.stack(np.broadcast_arrays(0.5**back, 0.9**back, 1 / (1 + windows)), 1) * (rows >= 0)[:, None]
    weights[:, :2] /= weights[:, :2].sum(2, keepdims=True).clip(min=1e-9)
    counts = (rows >= 0).sum(1)
    for first in range(0, len(users), 16):
        part = rows[first : first + 16]
        cosines = meaning.products(meaning.gather(part[part >= 0]))
        for user, own in enumerate(cosines.split(counts[first : first + 16].tolist()), first):
            if len(own):
                found[3, user] = own.amax(0)
                found[:3, user] = torch.from_numpy(weights[user, :, : len(own)]).float() @ own.clamp_(min=0).pow_(3)
    found[:3].mul_(SQUASH).log1p_()
    return Nearness(*found)


def near_last_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_nearness(learned, users).last)


def near_recent_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_nearness(learned, users).recent)


def near_fresh_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_nearness(learned, users).fresh)


def nearest_like(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_nearness(learned, users).nearest)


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
