"""How an item is doing at the moment, how old it is, and how the user stands in time."""

import numpy as np
import torch
from torch import Tensor

from raysys.items.tally import HALF_LIVES
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.signals import SignalFunction

FEW = 0.1  # likes, or windows; less is as good as none


def _momentum(half_life: float) -> SignalFunction:
    def signal(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
        return (users.moment.standing(candidates.rows).momentum[HALF_LIVES.index(half_life)] + FEW).log()

    return signal


# The log of the item's likes, which fade by half in so many windows.
burst, trend, rise, season, era = map(_momentum, (0.25, 1, 4, 16, 64))


def count(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Its real likes, where `popularity` has a prediction for a cold item."""
    return (users.moment.standing(candidates.rows).likes + FEW).log()


def experience(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Whether it is liked by regulars or by newcomers."""
    return users.moment.standing(candidates.rows).experience


def age(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return (users.moment.standing(candidates.rows).ages + FEW).log()


def exposure(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Its age in the site's likes."""
    return (users.moment.standing(candidates.rows).exposures + FEW).log()


def absence(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """How long ago the user's last like was."""
    return torch.from_numpy(np.log(users.moment.windows_since(users.last.times[:, :1]) + FEW)).float()


def earliness(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """How old the user's last items were when they liked them."""
    rows, times = users.last
    ages = users.moment.standing_apart(rows.clip(min=0)).exposures.numpy() - users.moment.windows_since(times)
    logs = np.log(ages.clip(min=0) + FEW) * (rows >= 0)
    return torch.from_numpy(logs.sum(1) / np.maximum(1, (rows >= 0).sum(1))).float()[:, None]
