"""What goes into a recommendation and what comes out, as plain values that pass between processes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysys.data.history import NOTHING, History
from raysys.data.patch import ItemPatch

Placed = dict[str, np.ndarray]  # an item's row of each of the catalogue's tensors


class Visitor(NamedTuple):
    """What a request says of a user."""

    profile: str = ""
    history: Sequence[str] = ()  # distinct items, oldest first
    weights: Sequence[float] | None = None  # with any trained events of those items; by default all are likes


class Listing(NamedTuple):
    ids: list[str]
    scores: list[float]
    evidence: list[str]  # of `fitted`, `history` and `profile`; or `popularity`, for want of any
    query: str  # for a reranker: what is known of a newcomer, and the listed items' texts
    texts: list[str]
    cold: frozenset[str] = frozenset()  # those of `ids` that the model has no likes of


class Change(NamedTuple):
    """All that has been said of an item since training, and where that places it."""

    said: ItemPatch
    placed: Placed | None = None
    embedding: np.ndarray | None = None  # in place of the placed one


def visitors_of(profiles: Sequence[str], news: History, trained: History = NOTHING) -> list[Visitor]:
    """The users of both histories are positions in `profiles`, and their items are ids."""
    if not len(news.user):
        return list(map(Visitor, profiles))
    weights = trained.merge(news).opinions().by_user()
    met: list[dict[str, float]] = [{} for _ in profiles]
    news = news.where(news.time.argsort(kind="stable"))
    for user, item in zip(news.user.tolist(), news.item.tolist(), strict=True):
        if item in weights.get(user, ()):
            met[user][item] = weights[user][item]
    return [Visitor(profile, list(own), list(own.values())) for profile, own in zip(profiles, met, strict=True)]
