"""What goes into a recommendation and what comes out, as plain values that pass between processes."""

from collections.abc import Sequence
from typing import NamedTuple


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
