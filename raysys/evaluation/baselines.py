"""What a model has to beat. Each scores a block of the items at a time, so no array is users by items."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raysys.index.ranked import Ranked, top_k
from raysys.items.catalogue import Catalogue
from raysys.items.moment import Moment
from raysys.items.tally import HALF_LIVES
from raysys.platform.ranges import slices
from raysys.recommend.allowed import not_met
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext

BLOCK_ITEMS = 1 << 15
BLOCK_CELLS = 1 << 23
SORTED_AT_ONCE = 64  # users, whose scores should stay in the cache

Scores = Callable[[np.ndarray], Tensor]  # from rows to [users, rows]
Baseline = Callable[[Catalogue, UserContext, torch.Generator], Scores]


def random_scores(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Scores:
    return lambda rows: torch.rand(len(users), len(rows), generator=random)


def popularity(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Scores:
    """Likes so far. Ties, and so all items without one, fall at random."""
    ties, likes = random_scores(catalogue, users, random), users.moment.standing().likes
    return lambda rows: ties(rows).mul_(0.5).add_(likes[rows])


def content_cosine(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Scores:
    """To the mean of the user's likes, under the model's own encoder."""
    means = normalize(catalogue.columns.features.weighted_sums(users.likes))
    return lambda rows: means @ catalogue.columns.features.gather(rows).T


def content_neighbours(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Scores:
    """The sum of an item's cubed cosines to the user's likes, under the model's own encoder."""
    features, likes = catalogue.columns.features, users.likes.tocsc()
    liked = np.flatnonzero(np.diff(likes.indptr))

    def scores_of(rows: np.ndarray) -> Tensor:
        scores, own = torch.zeros(len(users), len(rows)), features.gather(rows)
        for block in np.array_split(liked, 1 + len(liked) * len(rows) // BLOCK_CELLS):
            part = likes[:, block].tocsr()
            active = np.flatnonzero(np.diff(part.indptr))
            scores.numpy()[active] += part[active] @ (features.gather(block) @ own.T).pow_(3).numpy()
        return scores

    return scores_of


def deepmusic(catalogue: Catalogue, users: UserContext, random: torch.Generator) -> Scores:
    """The backbone, with a cold item's embedding regressed from its text (van den Oord et al., 2013)."""
    columns, cold = catalogue.columns, catalogue.cold

    def scores_of(rows: np.ndarray) -> Tensor:
        items = torch.where(cold[rows][:, None], columns.regressed.gather(rows), columns.embeddings.gather(rows))
        return users.embeddings @ items.T

    return scores_of


def trending(half_life: float, head_start: float, moment: Moment) -> Tensor:
    """[items]: likes that fade. An item begins with `head_start` times the likes that a top item gets in a window."""
    items = moment.standing()
    typical = items.momentum[HALF_LIVES.index(1)].topk(min(10, len(moment.catalogue))).values.mean() * np.log(2)
    return items.momentum[HALF_LIVES.index(half_life)] + head_start * typical * 0.5 ** (items.exposures / half_life)


TRENDING: dict[str, Callable[[Moment], Tensor]] = {
    f"trending {life} {start}": partial(trending, life, start) for life in (0.25, 1, 4, 16) for start in (0, 1)
}
BASELINES: dict[str, Baseline] = {
    "random": random_scores,
    "popularity": popularity,
    "content_neighbours": content_neighbours,
    "deepmusic": deepmusic,
}


def lists_of(scores_of: Scores, users: UserContext, choices: Sequence[Tensor], k: int) -> list[Ranked]:
    """Each user's k best of the items that are new to them, among each of the `choices` [items]."""
    items = users.history.shape[1]
    best = [Ranked.empty(len(users), min(k, items)) for _ in choices]
    for block in slices(items, BLOCK_ITEMS):
        scores = scores_of(np.arange(block.start, block.stop))
        scores.numpy()[users.history[:, block].nonzero()] = -np.inf
        for number, admitted in enumerate(choices):
            tops = [top_k(some, admitted[None, block], k) for some in scores.split(SORTED_AT_ONCE)]
            rows, values = map(torch.cat, zip(*tops, strict=True))
            best[number] = Ranked.best_of([best[number], Ranked(rows + block.start, values)], min(k, items))
    return best


def shared_lists(scores: Tensor, users: UserContext, choices: Sequence[Tensor], k: int) -> list[Ranked]:
    """`lists_of`, where the `scores` [items] are the same for all users."""
    lists = []
    for admitted in choices:
        allowed = not_met(users, admitted)
        top = top_k(scores[None], admitted[None], k + allowed.most_hidden)
        rows = top.rows.expand(len(users), -1)
        lists.append(Candidates(allowed.of(rows), rows).best(top.scores, min(k, len(scores))))
    return lists
