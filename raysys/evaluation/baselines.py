"""What a model has to beat. Each gives scores [users, items]."""

import numpy as np
import torch
from torch import Tensor

from raysys.items.catalogue import Catalogue
from raysys.recommend.context import UserContext

BLOCK_CELLS = 1 << 23


def random_scores(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    return torch.rand(len(users), len(catalogue), generator=random)


def popularity(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    """Fitted likes. Ties, and so all cold items, fall at random."""
    return random_scores(catalogue, users, random).mul_(0.5).add_(catalogue.columns.likes.whole())


def content_neighbours(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    """The sum of an item's cubed cosines to the user's likes, under the model's own encoder."""
    features, likes = catalogue.columns.features.whole(), users.likes.tocsc()
    liked = np.flatnonzero(np.diff(likes.indptr))
    scores = torch.zeros(len(users), len(catalogue))
    for block in np.array_split(liked, 1 + len(liked) * len(catalogue) // BLOCK_CELLS):
        part = likes[:, block].tocsr()
        active = np.flatnonzero(np.diff(part.indptr))
        scores.numpy()[active] += part[active] @ (features[block] @ features.T).pow_(3).numpy()
    return scores


def deepmusic(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Tensor:
    """The backbone, with a cold item's embedding regressed from its text (van den Oord et al., 2013)."""
    columns = catalogue.columns
    items = torch.where(catalogue.cold[:, None], columns.regressed.whole(), columns.embeddings.whole())
    return users.embeddings @ items.T


BASELINES = {
    "random": random_scores,
    "popularity": popularity,
    "content_neighbours": content_neighbours,
    "deepmusic": deepmusic,
}
