"""Merging the shards' answers into the global top K."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np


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

    def take(self, items: slice) -> Audiences:
        embeddings = None if self.embeddings is None else self.embeddings[items]
        return Audiences(self.ids[items], self.probabilities[items], self.log_sum[items], embeddings)


class IncompleteError(RuntimeError):
    """The answers do not cover every user exactly once."""


def join(partials: Sequence[Partial], k: int) -> Partial:
    """The answers for neighbouring ranges of users, as one."""
    partials = sorted(partials, key=lambda partial: (partial.owned.start, partial.owned.stop))
    if not partials or any(one.owned.stop != other.owned.start for one, other in pairwise(partials)):
        raise IncompleteError("the shards that answered do not cover their users")
    logits = np.concatenate([partial.logits for partial in partials], 1)
    best = np.arange(len(logits))[:, None], np.argsort(-logits, axis=1, kind="stable")[:, :k]
    embeddings = [partial.embeddings for partial in partials if partial.embeddings is not None]
    return Partial(
        range(partials[0].owned.start, partials[-1].owned.stop),
        np.concatenate([partial.ids for partial in partials], 1)[best],
        logits[best],
        np.logaddexp.reduce([partial.log_sum for partial in partials]),
        np.concatenate(embeddings, 1)[best] if embeddings else None,
    )


def merge(partials: Sequence[Partial], users: int, k: int) -> Audiences:
    """Eq. 8 and 15 across shards: the top k users of each item, normalised over all `users`."""
    owned, ids, logits, log_sum, embeddings = join(partials, k)
    if owned != range(users):
        raise IncompleteError(f"the shards that answered do not cover all {users} users")
    return Audiences(ids, np.exp(logits - log_sum[:, None]), log_sum, embeddings)


def without(ids: np.ndarray, scores: np.ndarray, excluded: set[str], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first k users of one audience that are not excluded. Search for `k + len(excluded)` beforehand."""
    kept = [place for place, user in enumerate(ids) if user not in excluded][:k] if excluded else slice(k)
    return ids[kept], scores[kept]
