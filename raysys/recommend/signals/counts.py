"""How many likes the item has, and how many the user."""

import numpy as np
import torch
from torch import Tensor

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned

HALF_TRIED = 5  # likes


def log_likes(learned: Learned, users: UserContext) -> Tensor:
    """[items]: of the fitted likes, which for a cold item are predicted from its text, and those since."""
    return torch.logaddexp(learned.catalogue.columns.popularity.whole(), users.moment.news.log())


def popularity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(log_likes(learned, users))


def cold(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Whether the model was fitted on no like of the item."""
    return candidates.pick(learned.catalogue.cold.float())


def untried(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """`cold`, fading as likes come. A hit that came out after training is then ranked like any other hit."""
    return candidates.pick(learned.catalogue.cold / (1 + users.moment.likes / HALF_TRIED))


def activity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return torch.from_numpy(np.log1p(users.activity)).float()[:, None]


def fitted(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Whether the user's vectors were fitted, and not only folded in."""
    return torch.from_numpy(users.is_fitted).float()[:, None]


def fame(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """How popular the user's items are."""
    total = users.likes @ users.moment.likes.log1p().numpy()
    return torch.from_numpy(total / np.maximum(users.activity, 1e-3)).float()[:, None]
