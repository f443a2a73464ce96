"""For each item, a few other items and weights: liking those is evidence of liking it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.index.entries import largest_entries
from raysys.items.columns import Column
from raysys.items.tfidf import TfIdf

SEMANTIC_RIDGE = 1.0
SHORTLIST = 3  # anchors for each neighbour
RARITY = 3.0  # the weight of a text neighbour with one like


class Neighbours(NamedTuple):
    rows: Tensor  # [items, m]
    weights: Tensor  # [items, m]

    def matrix(self, columns: int) -> sparse.csr_array:
        """[items, columns]."""
        starts = np.arange(len(self.rows) + 1) * self.rows.shape[1]
        return sparse.csr_array(
            (self.weights.numpy().ravel(), self.rows.numpy().ravel(), starts), (len(self.rows), columns)
        )

    def by_rarity(self, likes: np.ndarray) -> Neighbours:
        """Liking a similar niche item says more than liking a similar hit. `likes` counts each trained item's."""
        fame = np.sqrt(likes[self.rows.numpy()].clip(min=1), dtype=np.float32)
        return Neighbours(self.rows, self.weights * RARITY / torch.from_numpy(fame))


def nearest(similarity: Tensor, own: Tensor, count: int) -> Neighbours:
    """The largest entries of each row [n, m], leaving out column `own[row]` unless that is -1."""
    known = (own >= 0).nonzero()[:, 0]
    similarity[known, own[known]] = -torch.inf
    top = similarity.topk(min(count, similarity.shape[1] - 1), sorted=False)
    return Neighbours(top.indices, top.values)


def solve_ridge(gram: Tensor, target: Tensor, ridge: float) -> Tensor:
    """Ridge weights [n, m] of n small regressions, from gram [n, m, m] and target [n, m]."""
    return torch.linalg.solve(gram + ridge * torch.eye(gram.shape[1]), target)


class Likeness:
    """Finds the anchors [m, f] whose product with a vector is largest."""

    def __init__(self, anchors: Tensor, sketched: int | None = None) -> None:
        """With `sketched`, products in about that many of their principal directions make a shortlist."""
        self.anchors, self.axes = anchors, None
        if sketched and len(anchors) > SHORTLIST * sketched:
            some = anchors[:: len(anchors) // sketched][:sketched]
            self.axes = torch.linalg.qr(anchors.T @ (anchors @ some.T)).Q
            self.sketches = anchors @ self.axes

    def nearest(self, vectors: Tensor, own: Tensor, count: int) -> Neighbours:
        if self.axes is None:
            return nearest(vectors @ self.anchors.T, own, count)
        rows = nearest(vectors @ self.axes @ self.sketches.T, own, SHORTLIST * count).rows
        top = Column(self.anchors).products(vectors, rows).topk(count, sorted=False)
        return Neighbours(rows.gather(1, top.indices), top.values)


def semantic_neighbours(described: Tensor, likeness: Likeness, own: Tensor, count: int) -> Neighbours:
    """Kernel ridge regression of each item [n, f] on its nearest anchors, so near-duplicates count once."""
    anchors, (rows, cosines) = likeness.anchors, likeness.nearest(described, own, count)
    gram = torch.cat([(near := anchors[part]) @ near.mT for part in rows.split(16)])
    return Neighbours(rows, solve_ridge(gram.clamp_(min=0).square_(), cosines.clamp(min=0).square(), SEMANTIC_RIDGE))


class Lexicon:
    """TF-IDF of character 4-grams, which catches names and codes in any script."""

    def __init__(self, anchors: Sequence[str]) -> None:
        self.tfidf = TfIdf(analyzer="char_wb", ngram_range=(4, 4))
        self.by_gram = self.tfidf.fit(anchors).T.tocsr()

    def neighbours(self, texts: Sequence[str], own: Tensor, count: int) -> Neighbours:
        cosines = (self.tfidf(texts) @ self.by_gram).toarray()
        rows, weights = nearest(torch.from_numpy(cosines).float(), own, count)
        return Neighbours(rows, weights.square())


def borrowed_neighbours(similar: Neighbours, together: Neighbours) -> Neighbours:
    """For items without likes: what is liked `together` with the trained items of `similar` text."""
    lenders, places = similar.rows.unique(return_inverse=True)
    links = Neighbours(together.rows[lenders], together.weights[lenders].float()).matrix(len(together.rows))
    sums = Neighbours(places, similar.weights).matrix(len(lenders)) @ links
    rows, weights = largest_entries(sums.tocoo(), together.rows.shape[1])
    return Neighbours(rows.int(), weights.clamp(min=0))
