"""What was liked along with the user's items, among the site's newest likes. It follows every event."""

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.index.entries import entries_at
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

PEERS, CIRCLE = 200, 2000  # users
STEP_BACK, CIRCLE_STEP_BACK = 0.6, 0.9  # of a like's weight, for each later one
SQUASH = 100.0  # sums are linear below its inverse and logarithmic above


@once_per_batch
def _of_all_likes(learned: Learned, users: UserContext) -> sparse.csr_array:
    return users.moment.peers(users.likes.sign(), PEERS, power=2)


@once_per_batch
def liked_by_peers(learned: Learned, users: UserContext) -> sparse.coo_array:
    return users.moment.liked_by(_of_all_likes(learned, users), np.inf)


def peers(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _squashed(liked_by_peers(learned, users), candidates)


def peers_lately(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _squashed(users.moment.liked_by(_of_all_likes(learned, users), 16), candidates)


def peers_of_last_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    of_last_likes = users.moment.peers(users.last.fading(STEP_BACK, len(learned.catalogue)), PEERS, power=2)
    return _squashed(users.moment.liked_by(of_last_likes, np.inf), candidates)


@once_per_batch
def _circle(learned: Learned, users: UserContext) -> sparse.csr_array:
    """Many more users than the peers, with more even weights. A large circle's add up to 10."""
    circle = users.moment.peers(users.last.fading(CIRCLE_STEP_BACK, len(learned.catalogue)), CIRCLE, power=1)
    circle.data *= np.repeat(10 / (circle.sum(1) + 0.5), np.diff(circle.indptr))
    return circle


def circle(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _squashed(users.moment.liked_by(_circle(learned, users), np.inf), candidates)


def circle_now(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """What is trending among them."""
    return _squashed(users.moment.liked_by(_circle(learned, users), 2), candidates)


def _squashed(liked: sparse.coo_array, candidates: Candidates) -> Tensor:
    return entries_at(liked, candidates.rows).mul_(SQUASH).log1p_()
