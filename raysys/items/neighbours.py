"""For each item, a few other items and weights: liking those is evidence of liking it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.items.tfidf import TfIdf
from raysys.platform.group import Group

TEXT_NEIGHBOURS = 100
COLLABORATIVE_NEIGHBOURS = 64
SEMANTIC_RIDGE = 1.0
COLLABORATIVE_RIDGE = 3.0
BLOCK_CELLS = 1 << 22
SYSTEMS = 1 << 15  # items whose normal equations are held at once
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


def _nearest(similarity: Tensor, own: Tensor, count: int) -> Neighbours:
    """The largest entries of each row [n, m], leaving out column `own[row]` unless that is -1."""
    known = (own >= 0).nonzero()[:, 0]
    similarity[known, own[known]] = -torch.inf
    top = similarity.topk(min(count, similarity.shape[1] - 1), sorted=False)
    return Neighbours(top.indices, top.values)


def _solve(gram: Tensor, target: Tensor, ridge: float) -> Tensor:
    """Ridge weights [n, m] of n small regressions, from gram [n, m, m] and target [n, m]."""
    return torch.linalg.solve(gram + ridge * torch.eye(gram.shape[1]), target)


def semantic_neighbours(described: Tensor, anchors: Tensor, own: Tensor) -> Neighbours:
    """Kernel ridge regression of each item [n, f] on its nearest anchors [m, f], so near-duplicates count once."""
    rows, cosines = _nearest(described @ anchors.T, own, TEXT_NEIGHBOURS)
    gram = torch.cat([(near := anchors[part]) @ near.mT for part in rows.split(16)])
    return Neighbours(rows, _solve(gram.clamp_(min=0).square_(), cosines.clamp(min=0).square(), SEMANTIC_RIDGE))


class Lexicon:
    """TF-IDF of character 4-grams, which catches names and codes in any script."""

    def __init__(self, anchors: list[str]) -> None:
        self.tfidf = TfIdf(analyzer="char_wb", ngram_range=(4, 4))
        self.by_gram = self.tfidf.fit(anchors).T.tocsr()

    def neighbours(self, texts: list[str], own: Tensor) -> Neighbours:
        cosines = (self.tfidf(texts) @ self.by_gram).toarray()
        rows, weights = _nearest(torch.from_numpy(cosines).float(), own, TEXT_NEIGHBOURS)
        return Neighbours(rows, weights.square())


def borrowed_neighbours(similar: Neighbours, together: sparse.csr_array, count: int) -> Neighbours:
    """For items without likes: what is liked `together` [trained, trained] with the items of `similar` text."""
    sums = similar.matrix(together.shape[0]) @ together
    sums.sort_indices()
    lengths = np.diff(sums.indptr)
    is_entry = np.arange(max(count, lengths.max())) < lengths[:, None]
    rows, weights = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape, np.float32)
    rows[is_entry], weights[is_entry] = sums.indices, sums.data
    top = torch.from_numpy(weights).clamp(min=0).topk(count)
    return Neighbours(torch.from_numpy(rows).gather(1, top.indices) * (top.values > 0), top.values)


def collaborative_neighbours(likes: sparse.csr_array, counts: Tensor, group: Group) -> Neighbours:
    """A sparse EASE (Steck, 2019): regress each item's column of `likes` on those most often liked with it.

    `likes` [this worker's users, items]; `counts` [items] is over all workers.
    """
    damping = counts.clamp(min=1).float() ** -0.25
    activity = np.repeat(np.maximum(likes.sum(1), 1) ** np.float32(-0.25), np.diff(likes.indptr))
    scaled = sparse.csr_array(
        (likes.data * activity * damping.numpy()[likes.indices], likes.indices, likes.indptr), likes.shape, np.float32
    )
    by_item = scaled.T.tocsr()

    def gram_rows() -> Iterator[tuple[Tensor, Tensor]]:
        for block in torch.arange(len(counts)).split(max(1, BLOCK_CELLS // len(counts))):
            yield block, group.sum(torch.from_numpy((by_item[block.numpy()] @ scaled).toarray()))

    rows = torch.empty(len(counts), min(COLLABORATIVE_NEIGHBOURS, len(counts) - 1), dtype=torch.long)
    targets = torch.empty(rows.shape)
    for block, gram in gram_rows():
        rows[block] = _nearest(gram * damping, block, COLLABORATIVE_NEIGHBOURS).rows
        targets[block] = gram.gather(1, rows[block])

    weights = []
    for near, target in zip(rows.split(SYSTEMS), targets.split(SYSTEMS), strict=True):
        systems = torch.empty(*near.shape, near.shape[1])
        wanted, order = near.ravel().sort()
        for block, gram in gram_rows():
            first, last = torch.searchsorted(wanted, torch.stack([block[0], block[-1] + 1])).tolist()
            item, place = order[first:last] // near.shape[1], order[first:last] % near.shape[1]
            systems[item, place] = gram[(near[item, place] - block[0])[:, None], near[item]]
        weights += [
            _solve(*part, COLLABORATIVE_RIDGE) for part in zip(systems.split(1024), target.split(1024), strict=True)
        ]
    return Neighbours(rows, torch.cat(weights) * damping[rows] / damping[:, None])
