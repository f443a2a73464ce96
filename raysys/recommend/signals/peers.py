"""What was liked along with the user's items, among the site's newest likes. It follows every event."""

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

STEP_BACK = 0.6  # of a like's weight, for each later one
SQUASH = 100.0  # sums are linear below its inverse and logarithmic above


@once_per_batch
def _of_all_likes(learned: Learned, users: UserContext) -> sparse.csr_array:
    return users.moment.peers(users.likes.sign())


@once_per_batch
def peer_scores(learned: Learned, users: UserContext) -> Tensor:
    """[users, items]."""
    return _liked(users, _of_all_likes(learned, users), np.inf)


def peers(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(peer_scores(learned, users))


def peers_lately(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_liked(users, _of_all_likes(learned, users), 16))


@once_per_batch
def _of_last_likes(learned: Learned, users: UserContext) -> sparse.csr_array:
    return users.moment.peers(users.last.fading(STEP_BACK, len(learned.catalogue)))


def peers_of_last_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_liked(users, _of_last_likes(learned, users), np.inf))


def peers_of_last_likes_lately(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(_liked(users, _of_last_likes(learned, users), 4))


def _liked(users: UserContext, peers: sparse.csr_array, half_life: float) -> Tensor:
    return users.moment.liked_by(peers, half_life).mul_(SQUASH).log1p_()
