"""What was liked along with the user's items, among the site's newest likes. It follows every event."""

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

PEERS, CIRCLE = 200, 2000  # users
STEP_BACK, CIRCLE_STEP_BACK = 0.6, 0.9  # of a like's weight, for each later one
SQUASH = 100.0  # sums are linear below its inverse and logarithmic above


@once_per_batch
def _of_all_likes(learned: Learned, users: UserContext) -> sparse.csr_array:
    return users.moment.peers(users.likes.sign(), PEERS, power=2)


def peers(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _liked(users, candidates, _of_all_likes(learned, users), np.inf)


def peers_lately(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _liked(users, candidates, _of_all_likes(learned, users), 16)


def peers_of_last_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    of_last_likes = users.moment.peers(users.last.fading(STEP_BACK, len(learned.catalogue)), PEERS, power=2)
    return _liked(users, candidates, of_last_likes, np.inf)


@once_per_batch
def _circle(learned: Learned, users: UserContext) -> sparse.csr_array:
    """Many more users than the peers, with more even weights. A large circle's add up to 10."""
    circle = users.moment.peers(users.last.fading(CIRCLE_STEP_BACK, len(learned.catalogue)), CIRCLE, power=1)
    circle.data *= np.repeat(10 / (circle.sum(1) + 0.5), np.diff(circle.indptr))
    return circle


def circle(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return _liked(users, candidates, _circle(learned, users), np.inf)


def circle_now(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """What is trending among them."""
    return _liked(users, candidates, _circle(learned, users), 2)


def _liked(users: UserContext, candidates: Candidates, peers: sparse.csr_array, half_life: float) -> Tensor:
    return candidates.pick(users.moment.liked_by(peers, half_life)).mul_(SQUASH).log1p_()
