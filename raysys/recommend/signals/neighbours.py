"""The user's likes among an item's neighbours."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.keys import places_of
from raysys.items.catalogue import Catalogue
from raysys.items.neighbours import Neighbours
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned

SQUASH = 20.0  # sums are linear below its inverse and logarithmic above


@dataclass(frozen=True)
class Links:
    """One kind of neighbours."""

    kind: str  # with which the names of its two columns begin
    by_rarity: bool

    def __call__(self, catalogue: Catalogue, rows: np.ndarray) -> sparse.csr_array:
        """Weights [trained, rows]."""
        links = self.weighed(catalogue, self.stored(catalogue, rows)).matrix(len(catalogue.trained)).T.tocsr()
        links.eliminate_zeros()
        return links

    def stored(self, catalogue: Catalogue, rows: np.ndarray) -> Neighbours:
        return Neighbours(*(getattr(catalogue.columns, f"{self.kind}_{it}").gather(rows) for it in Neighbours._fields))

    def weighed(self, catalogue: Catalogue, stored: Neighbours) -> Neighbours:
        return stored.by_rarity(catalogue.trained.likes) if self.by_rarity else stored


def collaborative(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Among the items that are liked together with it, or for a cold item with similar texts."""
    return _sums(learned, users, candidates, Links("collaborative", by_rarity=False))


def semantic(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Among those nearest in meaning."""
    return _sums(learned, users, candidates, Links("semantic", by_rarity=True))


def lexical(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """Among those nearest in spelling."""
    return _sums(learned, users, candidates, Links("lexical", by_rarity=True))


def _sums(learned: Learned, users: UserContext, candidates: Candidates, links: Links) -> Tensor:
    """In a small catalogue it is quicker to go from the likes to all items than from the candidates to the likes."""
    catalogue, likes = learned.catalogue, _scaled_likes(learned, users)
    if candidates.rows is None or not learned.retrieves:
        return candidates.pick(catalogue.sparse_products(links, likes, squash=np.arcsinh))
    sums = torch.empty(candidates.rows.shape)
    for user, rows in enumerate(candidates.rows.numpy()):
        own = slice(likes.indptr[user], likes.indptr[user + 1])
        sums[user] = _of_one_user(catalogue, links, rows, likes.indices[own], likes.data[own])
    return sums.asinh_()


def _of_one_user(
    catalogue: Catalogue, links: Links, rows: np.ndarray, liked: np.ndarray, strengths: np.ndarray
) -> Tensor:
    """[rows]. `liked` are in order."""
    near = links.stored(catalogue, rows)
    is_liked = np.isin(near.rows.numpy(), liked, kind="table")
    found = links.weighed(catalogue, Neighbours(*(torch.from_numpy(it.numpy()[is_liked]) for it in near)))
    weights = found.weights.numpy() * strengths[places_of(liked, found.rows.numpy())]
    return torch.from_numpy(np.bincount(is_liked.nonzero()[0], weights, len(rows)))


@once_per_batch
def _scaled_likes(learned: Learned, users: UserContext) -> sparse.csr_array:
    """[users, trained items]. Each like of a busy user counts for less."""
    scaled = users.likes.sorted_indices()
    scaled.data *= np.repeat(SQUASH / np.sqrt(np.maximum(users.activity, 1)), np.diff(scaled.indptr))
    scaled.resize(len(users), len(learned.catalogue.trained))
    return scaled
