"""Which of a user's likes count most for each listed item."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.index.entries import entries_at, largest_entries
from raysys.items.catalogue import Catalogue
from raysys.items.columns import Column
from raysys.platform.ranges import slices
from raysys.recommend.context import UserContext
from raysys.recommend.signals.neighbours import Links

REASONS = 3
EXPLAINED_AT_ONCE = 1 << 13  # listed items
ENOUGH = 0.5  # of the first reason's weight, for another to be named
BACKBONE, MEANING = 1.0, 0.5  # weights of a cosine to one of the last likes
LINKS = {Links("collaborative", by_rarity=False): 4.0, Links("semantic", by_rarity=True): 1.0}
NEWEST, STEP_BACK = 1.0, 0.7  # what the newest like gains where order counts, and how much of it each before keeps
LEAST = 1e-3  # that any of the last likes counts


def reasons(catalogue: Catalogue, users: UserContext, lists: Sequence[Sequence[int]]) -> list[list[list[int]]]:
    """By user and listed row, the rows of a few likes, strongest first. A removed item is never among them."""
    batches = slices(len(users), 1 + EXPLAINED_AT_ONCE // max(1, *map(len, lists)))
    return [named for batch in batches for named in _of_batch(catalogue, users.take(batch), lists[batch])]


def _of_batch(catalogue: Catalogue, users: UserContext, lists: Sequence[Sequence[int]]) -> list[list[list[int]]]:
    rows = torch.zeros(len(lists), max(1, *map(len, lists)), dtype=torch.long)
    for own, listed in zip(rows.numpy(), lists, strict=True):
        own[: len(listed)] = listed
    parts = [_of_last_likes(catalogue, users, rows), *(_of_links(catalogue, users, rows, it) for it in LINKS)]
    liked, weights = (torch.cat(column, 2).flatten(0, 1).numpy() for column in zip(*parts, strict=True))
    places = np.nonzero(weights > 0)
    entries = sparse.coo_array((weights[places], (places[0], liked[places])), (len(liked), len(catalogue)))
    best = largest_entries(entries, REASONS, catalogue.available.numpy())
    counts = (best.listed & (best.scores >= ENOUGH * best.scores[:, :1])).sum(1).tolist()
    named = [found[:count] for found, count in zip(best.rows.tolist(), counts, strict=True)]
    return [named[user * rows.shape[1] :][: len(listed)] for user, listed in enumerate(lists)]


def _of_last_likes(catalogue: Catalogue, users: UserContext, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Their rows and weights, both [users, listed, likes]."""
    last = torch.from_numpy(users.last.rows)
    liked = last.clamp(min=0)

    def cosines(column: Column) -> Tensor:
        return normalize(column.gather(rows), dim=2) @ normalize(column.gather(liked), dim=2).mT

    weights = BACKBONE * cosines(catalogue.columns.embeddings) + MEANING * cosines(catalogue.columns.meaning)
    if catalogue.columns.sequence.width:
        weights *= 1 + NEWEST * STEP_BACK ** torch.arange(last.shape[1])
    return liked[:, None].expand_as(weights), weights.clamp(min=LEAST) * (last >= 0)[:, None]


def _of_links(catalogue: Catalogue, users: UserContext, rows: Tensor, links: Links) -> tuple[Tensor, Tensor]:
    """The same for the listed items' neighbours, which may be likes of any age."""
    near = links.weighed(catalogue, links.stored(catalogue, rows.numpy()))
    is_liked = entries_at(users.likes, near.rows.flatten(1).long()).view(near.rows.shape) > 0
    return near.rows.long(), LINKS[links] * near.weights * is_liked
