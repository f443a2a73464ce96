"""Each item's collaborative neighbours, from the likes of every worker's users."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.index.entries import largest_entries
from raysys.items.neighbours import Neighbours, nearest, solve_ridge
from raysys.platform.group import Group

RIDGE = 3.0
REGRESSED = 1 << 15  # the most liked items; the time that they take is quadratic in their number
BLOCK_CELLS = 1 << 22
COUNTED_AT_ONCE = 1 << 14  # items
BUSY = 256  # likes; a user with more ties no rare items together


def collaborative_neighbours(likes: sparse.csr_array, counts: Tensor, group: Group, count: int) -> Neighbours:
    """`likes` [this worker's users, items]; `counts` [items] is over all workers.

    The most liked items are regressed on one another. The others have too few likes for that to gain anything.
    """
    damping, count = counts.clamp(min=1).float() ** -0.25, min(count, len(counts) - 1)
    activity = np.repeat(np.maximum(likes.sum(1), 1) ** np.float32(-0.25), np.diff(likes.indptr))
    scaled = sparse.csr_array(
        (likes.data * activity * damping.numpy()[likes.indices], likes.indices, likes.indptr), likes.shape, np.float32
    )
    by_likes = counts.argsort(descending=True, stable=True)
    popular, rare = by_likes[:REGRESSED].sort().values, by_likes[REGRESSED : int(counts.count_nonzero())]
    rows, weights = torch.zeros(len(counts), count, dtype=torch.int32), torch.zeros(len(counts), count)
    among_popular = _regressed(scaled[:, popular.numpy()], damping[popular], group, count)
    rows[popular], weights[popular] = popular[among_popular.rows].int(), among_popular.weights
    for block, found in _counted(scaled, rare, damping, group, count):
        rows[block], weights[block] = found.rows.int(), found.weights
    return Neighbours(rows, weights.mul_(damping[rows]).div_(damping[:, None]))


def _regressed(scaled: sparse.csr_array, damping: Tensor, group: Group, count: int) -> Neighbours:
    """A sparse EASE (Steck, 2019): regress each item's column on those most often liked with it."""
    by_item, items = scaled.T.tocsr(), len(damping)

    def gram_rows() -> Iterator[tuple[Tensor, Tensor]]:
        for block in torch.arange(items).split(max(1, BLOCK_CELLS // items)):
            yield block, group.sum(torch.from_numpy((by_item[block.numpy()] @ scaled).toarray()))

    rows, targets = torch.empty(items, count, dtype=torch.long), torch.empty(items, count)
    for block, gram in gram_rows():
        rows[block] = nearest(gram * damping, block, count).rows
        targets[block] = gram.gather(1, rows[block])

    systems, (wanted, order) = torch.empty(items, count, count), rows.ravel().sort()
    for block, gram in gram_rows():
        first, last = torch.searchsorted(wanted, torch.stack([block[0], block[-1] + 1])).tolist()
        item, place = order[first:last] // count, order[first:last] % count
        systems[item, place] = gram[(rows[item, place] - block[0])[:, None], rows[item]]
    parts = zip(systems.split(1024), targets.split(1024), strict=True)
    return Neighbours(rows, torch.cat([solve_ridge(*part, RIDGE) for part in parts]))


def _counted(
    scaled: sparse.csr_array, items: Tensor, damping: Tensor, group: Group, count: int
) -> Iterator[tuple[Tensor, Neighbours]]:
    """For blocks of the `items`: the same regression, as if no two neighbours were liked together."""
    if not len(items):
        return
    squares = group.sum(torch.from_numpy(scaled.power(2).sum(0)))
    scaled = scaled[np.diff(scaled.indptr) <= BUSY]
    by_item = scaled.T.tocsr()
    for block in items.split(COUNTED_AT_ONCE):
        first, *others = group.everyone(by_item[block.numpy()] @ scaled)
        gram = sum(others, first).tocoo()
        gram.data *= damping.numpy()[gram.col] * (gram.col != block.numpy()[gram.row])
        rows, scores = largest_entries(gram, count)
        yield block, Neighbours(rows, scores.clamp(min=0) / damping[rows] / (squares[rows] + RIDGE))
