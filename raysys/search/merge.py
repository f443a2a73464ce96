"""Dividing users among shards, and merging the shards' answers into the global top K."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


def share(total: int, rank: int, size: int) -> range:
    """The contiguous part of `total` rows that falls to one of `size` owners."""
    return range(total * rank // size, total * (rank + 1) // size)


class Partial(NamedTuple):
    """What one shard knows of a batch of audiences."""

    owned: range  # the user rows that were searched
    ids: np.ndarray  # [items, k]
    logits: np.ndarray  # [items, k]
    log_sum: np.ndarray  # [items]
    embeddings: np.ndarray | None = None  # [items, k, width], the users' backbone embeddings if asked for


class Audiences(NamedTuple):
    ids: np.ndarray  # [items, k], most likely first
    probabilities: np.ndarray  # [items, k], out of all users
    log_sum: np.ndarray  # [items]
    embeddings: np.ndarray | None

    def take(self, items: slice) -> "Audiences":
        embeddings = None if self.embeddings is None else self.embeddings[items]
        return Audiences(self.ids[items], self.probabilities[items], self.log_sum[items], embeddings)


class IncompleteError(RuntimeError):
    """The answers do not cover every user exactly once."""


def merge(partials: Sequence[Partial], users: int, k: int) -> Audiences:
    """Eq. 8 and 15 across shards: the top k users of each item, normalised over all `users`."""
    partials = sorted(partials, key=lambda partial: (partial.owned.start, partial.owned.stop))
    if [0, *(partial.owned.stop for partial in partials)] != [*(partial.owned.start for partial in partials), users]:
        raise IncompleteError(f"the shards that answered do not cover all {users} users")
    logits = np.concatenate([partial.logits for partial in partials], 1)
    log_sum = np.logaddexp.reduce([partial.log_sum for partial in partials])
    best = np.arange(len(logits))[:, None], np.argsort(-logits, axis=1, kind="stable")[:, :k]
    embeddings = [partial.embeddings for partial in partials if partial.embeddings is not None]
    return Audiences(
        np.concatenate([partial.ids for partial in partials], 1)[best],
        np.exp(logits[best] - log_sum[:, None]),
        log_sum,
        np.concatenate(embeddings, 1)[best] if embeddings else None,
    )


def without(ids: np.ndarray, scores: np.ndarray, excluded: set[str], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first k users of one audience that are not excluded. Search for `k + len(excluded)` beforehand."""
    kept = [place for place, user in enumerate(ids) if user not in excluded][:k] if excluded else slice(k)
    return ids[kept], scores[kept]
