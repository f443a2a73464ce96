"""What goes into a recommendation and what comes out, as plain values that pass between processes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

Placed = dict[str, np.ndarray]  # an item's row of each of the catalogue's tensors


class Visitor(NamedTuple):
    """What a request says of a user."""

    profile: str = ""
    history: Sequence[str] = ()  # distinct items, oldest first
    weights: Sequence[float] | None = None  # of the history, negative for a dislike; by default all are likes


class Listing(NamedTuple):
    ids: list[str]
    scores: list[float]
    evidence: list[str]  # of `fitted`, `history` and `profile`; or `popularity`, for want of any
    query: str  # for a reranker: what is known of a newcomer, and the listed items' texts
    texts: list[str]
    cold: frozenset[str] = frozenset()  # those of `ids` that the model has no likes of


class Change(NamedTuple):
    """An item as it now is. What is None stays as it was trained."""

    id: str
    text: str = ""
    placed: Placed | None = None
    embedding: np.ndarray | None = None  # in place of the placed one
    attributes: Mapping[str, object] = {}
    expires: float | None = None
    removed: bool = False
