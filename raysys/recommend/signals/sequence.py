"""What tends to be liked after the user's last few likes."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import SHOWN


@once_per_batch
def next_like_scores(learned: Learned, users: UserContext) -> Tensor:
    """Log-probabilities [users, items]. The network does not know cold items, and they get 0."""
    cold = learned.catalogue.cold
    shown = _last_warm_likes(users, cold)
    log_p = learned.next_likes(shown, learned.profile_terms.matrix(users.profiles), _strengths(users, shown))
    return pad(log_p, (0, len(cold) - log_p.shape[1])).masked_fill_(cold, 0)


def next_likes(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    return candidates.pick(next_like_scores(learned, users))


def _last_warm_likes(users: UserContext, cold: Tensor) -> Tensor:
    """Rows [users, SHOWN], newest first and padded with -1."""
    is_cold = cold.numpy()
    warm_likes = ([row for row in recent if not is_cold[row]][:SHOWN] for recent in users.recent)
    return torch.tensor([rows + [-1] * (SHOWN - len(rows)) for rows in warm_likes])


def _strengths(users: UserContext, shown: Tensor) -> Tensor:
    """The weights of those likes, scaled so that each user's mean is 1."""
    is_like = shown >= 0
    weights = torch.from_numpy(users.history.toarray()).gather(1, shown.clamp(min=0)) * is_like
    return weights * (is_like.sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9))
