"""One user's recommendation, as plain values that pass between processes."""

from collections.abc import Mapping
from typing import NamedTuple


class Listing(NamedTuple):
    ids: list[str]
    scores: list[float]
    evidence: list[str]  # of `fitted`, `history`, `profile` and `viewing`; or `popularity`, for want of any
    query: str  # for a reranker: what is known of a new user, and the listed items' texts
    texts: list[str]
    cold: frozenset[str] = frozenset()  # those of `ids` that the model has no likes of
    because: Mapping[str, list[str]] = {}  # for each of `ids`, the user's items that count most for it
