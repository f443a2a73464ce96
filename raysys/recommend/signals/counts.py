"""How many likes the item has, and how many the user."""

import numpy as np
import torch
from torch import Tensor

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned


def popularity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """The log of the item's likes, predicted from its text if it is cold."""
    return candidates.pick(learned.catalogue.columns.popularity.whole())


def activity(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return torch.from_numpy(np.log1p(users.activity)).float()[:, None]
