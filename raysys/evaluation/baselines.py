"""What a model has to beat. Each gives scores [users, items]."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raysys.items.catalogue import Catalogue
from raysys.items.tally import HALF_LIVES
from raysys.recommend.context import UserContext

BLOCK_CELLS = 1 << 23


def random_scores(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    return torch.rand(len(users), len(catalogue), generator=random)


def popularity(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    """Likes so far. Ties, and so all items without one, fall at random."""
    return random_scores(catalogue, users, random).mul_(0.5).add_(users.moment.standing().likes)


def content_neighbours(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    """The sum of an item's cubed cosines to the user's likes, under the model's own encoder."""
    features, likes = catalogue.columns.features.whole(), users.likes.tocsc()
    liked = np.flatnonzero(np.diff(likes.indptr))
    scores = torch.zeros(len(users), len(catalogue))
    for block in np.array_split(liked, 1 + len(liked) * len(catalogue) // BLOCK_CELLS):
        part = likes[:, block].tocsr()
        active = np.flatnonzero(np.diff(part.indptr))
        scores.numpy()[active] += part[active] @ (features[torch.from_numpy(block)] @ features.T).pow_(3).numpy()
    return scores


def deepmusic(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    """The backbone, with a cold item's embedding regressed from its text (van den Oord et al., 2013)."""
    columns = catalogue.columns
    items = torch.where(catalogue.cold[:, None], columns.regressed.whole(), columns.embeddings.whole())
    return users.embeddings @ items.T


def trending(
    half_life: float, head_start: float, catalogue: Catalogue, users: UserContext, random: torch.Generator
) -> Tensor:
    """Likes that fade. An item begins with `head_start` times the likes that a top item gets in a window."""
    items = users.moment.standing()
    typical = items.momentum[HALF_LIVES.index(1)].topk(min(10, len(catalogue))).values.mean() * np.log(2)
    heat = items.momentum[HALF_LIVES.index(half_life)] + head_start * typical * 0.5 ** (items.exposures / half_life)
    return heat.expand(len(users), -1)


Baseline = Callable[[Catalogue, UserContext, torch.Generator], Tensor]
TRENDING: dict[str, Baseline] = {
    f"trending {life} {start}": partial(trending, life, start) for life in (0.25, 1, 4, 16) for start in (0, 1)
}
BASELINES: dict[str, Baseline] = {
    "random": random_scores,
    "popularity": popularity,
    "content_neighbours": content_neighbours,
    "deepmusic": deepmusic,
}
