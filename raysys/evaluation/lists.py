"""Any system's ranked lists, and the held-out likes that judge them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from raysys.evaluation.metrics import list_metrics
from raysys.index.ranked import Ranked
from raysys.items.catalogue import Catalogue

DEPTH = 200  # of the lists that are diagnosed


class Lists(NamedTuple):
    rows: np.ndarray  # [users, depth] item rows, best first, and -1 past a list's end
    scores: np.ndarray | None = None

    @classmethod
    def of(cls, batches: list[Ranked]) -> Lists:
        rows, scores = (np.concatenate([tensor.numpy() for tensor in column]) for column in zip(*batches, strict=True))
        return cls(np.where(scores > -np.inf, rows, -1), scores)


class Items(NamedTuple):
    ids: Sequence[str]
    texts: Sequence[str]
    likes: np.ndarray  # in training

    @classmethod
    def of(cls, catalogue: Catalogue) -> Items:
        return cls(catalogue.ids, catalogue.texts, catalogue.columns.likes.whole().numpy())


class Truth(NamedTuple):
    users: list[str]
    likes: sparse.csr_array  # [users, items]
    wanted: np.ndarray  # each user's held-out likes, also those of items that are not in the catalogue

    def take(self, rows: np.ndarray) -> Truth:
        return Truth([self.users[row] for row in rows], self.likes[rows], self.wanted[rows])

    def hits(self, lists: Lists) -> np.ndarray:
        """[users, depth]. Lists may be those of the first users only."""
        width, (user, item) = self.likes.shape[1], self.likes.nonzero()
        listed = np.arange(len(lists.rows))[:, None] * width + lists.rows
        return np.isin(listed, user.astype(np.int64) * width + item) & (lists.rows >= 0)

    def metrics(self, lists: Lists, k: int) -> dict[str, np.ndarray]:
        return list_metrics(self.hits(lists)[:, :k], self.wanted[: len(lists.rows)], k)

    def recall_curve(self, lists: Lists) -> list[float]:
        """Mean recall at each depth."""
        return (self.hits(lists).cumsum(1) / self.wanted[: len(lists.rows), None]).mean(0).tolist()


def most_liked(likes: np.ndarray, seen: sparse.csr_array, depth: int) -> Lists:
    """The popularity baseline: for each user of `seen` [users, items], the most liked items that they have not met."""
    order = np.argsort(-likes, kind="stable")
    rows = np.full((seen.shape[0], min(depth, len(order))), -1)
    for row, met in zip(rows, np.split(seen.indices, seen.indptr[1:-1]), strict=True):
        best = order[: depth + len(met)]
        best = best[~np.isin(best, met)][:depth]
        row[: len(best)] = best
    return Lists(rows)
