"""The user's likes among an item's neighbours."""

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.items.catalogue import Catalogue, Layout
from raysys.items.columns import Column
from raysys.items.neighbours import Neighbours
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

SQUASH = 20.0  # sums are linear below its inverse and logarithmic above


@once_per_batch
def collaborative_scores(learned: Learned, users: UserContext) -> Tensor:
    """[users, items]."""
    return _sums(learned, users, _collaborative_links)


def collaborative(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Among the items that are liked together with it, or for a cold item with similar texts."""
    return candidates.pick(collaborative_scores(learned, users))


def semantic(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Among those nearest in meaning."""
    return candidates.pick(_sums(learned, users, _semantic_links))


def lexical(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Among those nearest in spelling."""
    return candidates.pick(_sums(learned, users, _lexical_links))


def _sums(learned: Learned, users: UserContext, links: Layout) -> Tensor:
    return learned.catalogue.sparse_products(links, _scaled_likes(learned, users), squash=np.arcsinh)


@once_per_batch
def _scaled_likes(learned: Learned, users: UserContext) -> sparse.csr_array:
    """[users, trained items]. Each like of a busy user counts for less."""
    scaled = users.likes.copy()
    scaled.data *= np.repeat(SQUASH / np.sqrt(np.maximum(users.activity, 1)), np.diff(scaled.indptr))
    scaled.resize(len(users), len(learned.catalogue.trained))
    return scaled


def _collaborative_links(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    near, weights = catalogue.columns.collaborative_rows, catalogue.columns.collaborative_weights
    return _by_neighbour(catalogue, Neighbours(near.gather(rows), weights.gather(rows)))


def _semantic_links(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    return _text_links(catalogue, rows, catalogue.columns.semantic_rows, catalogue.columns.semantic_weights)


def _lexical_links(catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
    return _text_links(catalogue, rows, catalogue.columns.lexical_rows, catalogue.columns.lexical_weights)


def _text_links(catalogue: Catalogue, rows: np.ndarray, near: Column, weights: Column) -> sparse.csr_array:
    similar = Neighbours(near.gather(rows), weights.gather(rows))
    return _by_neighbour(catalogue, similar.by_rarity(catalogue.trained.likes))


def _by_neighbour(catalogue: Catalogue, neighbours: Neighbours) -> sparse.csr_array:
    """[trained, items]."""
    links = neighbours.matrix(len(catalogue.trained)).T.tocsr()
    links.eliminate_zeros()
    return links
