"""How many likes the item has, and how many the user."""

import numpy as np
import torch
from torch import Tensor

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned

HALF_TRIED = 5  # likes


def popularity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return users.moment.standing(candidates.rows).log_likes


def cold(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return users.moment.standing(candidates.rows).cold.float()


def untried(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """`cold`, fading as likes come. A hit that came out after training is then ranked like any other hit."""
    items = users.moment.standing(candidates.rows)
    return items.cold / (1 + items.likes / HALF_TRIED)


def activity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return torch.from_numpy(np.log1p(users.activity)).float()[:, None]


def fitted(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Whether the user's vectors were fitted, and not only folded in."""
    return torch.from_numpy(users.is_fitted).float()[:, None]


def fame(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """How popular the user's items are."""
    likes = users.likes.tocoo()
    log_likes = users.moment.standing_apart(likes.col).likes.log1p().numpy()
    total = np.bincount(likes.row, likes.data * log_likes, len(users))
    return torch.from_numpy(total / np.maximum(users.activity, 1e-3)).float()[:, None]
