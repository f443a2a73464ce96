"""How items relate to those that are looked at: by being alike, or by being liked together with them."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.index.entries import entries_at
from raysys.items.neighbours import Neighbours
from raysys.items.tally import SEASON
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext, once_per_batch
from raysys.recommend.learned import Learned
from raysys.recommend.signals.peers import PEERS
from raysys.recommend.signals.text import nearest_trained

STAND_INS = 8  # items of similar text, whose likes speak for an item with few of its own
FEW_LIKES = 4.0
UNTRIED_MEANING = 4.0  # what the weight of meaning gains for an item without likes
PEERS_SHARE = 0.25  # of what the same users liked at any time, beside what they liked on the same occasion
CHANCE = 0.03  # the share of occasions below which it says nothing


class Weights(NamedTuple):
    taste: float  # the scorer's score
    meaning: float
    backbone: float
    together: float


WEIGHTS = {
    "alike": Weights(0.1, 10.0, 2.0, 0.0),
    "together": Weights(0.3, 1.0, 2.0, 1.0),
    "viewing": Weights(0.8, 1.0, 2.0, 1.0),
}


def relating(learned: Learned, users: UserContext, candidates: Candidates, taste: Tensor) -> Tensor:
    """[users, candidates]. A user who looks at nothing keeps the scorer's `taste`."""
    assert users.looking
    weights, looked_at = WEIGHTS[users.looking.purpose], looked_at_meaning(learned, users)
    by_meaning = weights.meaning + UNTRIED_MEANING * _lack_of_likes(learned, users)
    scores = weights.taste * taste + by_meaning * learned.catalogue.columns.meaning.products(looked_at, candidates.rows)
    scores += weights.backbone * backbone_cosines(learned, users, candidates)
    if weights.together:
        scores += weights.together * entries_at(liked_with(learned, users), candidates.rows).div_(CHANCE).log1p_()
    return torch.where(looked_at.any(1, keepdim=True), scores, taste)


@once_per_batch
def looked_at_meaning(learned: Learned, users: UserContext) -> Tensor:
    assert users.looking
    of_items = learned.catalogue.columns.meaning.weighted_sums(users.looking.items)
    return normalize(of_items + learned.profile_encoder.meaning_of(list(users.looking.texts)))


@once_per_batch
def liked_with(learned: Learned, users: UserContext) -> sparse.coo_array:
    """[users, items]: about the chance of being liked along with them. An entry may repeat."""
    moment, items = users.moment, _with_stand_ins(learned, users)
    peers = moment.peers(items, PEERS, power=1)
    peers.data *= np.repeat(PEERS_SHARE / (peers.sum(1) + 1), np.diff(peers.indptr))
    parts = moment.liked_on_occasions(items), moment.liked_by(peers, SEASON)
    shares, owners, rows = map(np.concatenate, zip(*((it.data, it.row, it.col) for it in parts), strict=True))
    return sparse.coo_array((shares, (owners, rows)), items.shape)


def backbone_cosines(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    embeddings = learned.catalogue.columns.embeddings
    directions = normalize(embeddings.weighted_sums(_with_stand_ins(learned, users)))
    return embeddings.products(directions, candidates.rows) / embeddings.gather(candidates.rows).norm(dim=-1).clamp(
        min=1e-9
    )


@once_per_batch
def _lack_of_likes(learned: Learned, users: UserContext) -> Tensor:
    """[users, 1]: from 1 where what is looked at has none, towards 0."""
    assert users.looking
    owners, rows = users.looking.items.nonzero()
    likes = np.bincount(owners, users.moment.standing_apart(rows).likes.numpy(), len(users))
    return torch.from_numpy(FEW_LIKES / (FEW_LIKES + likes)).float()[:, None]


@once_per_batch
def _with_stand_ins(learned: Learned, users: UserContext) -> sparse.csr_array:
    """[users, items]: the weights of those that are looked at, and of others that make up for their lack of likes."""
    assert users.looking
    catalogue, meaning = learned.catalogue, looked_at_meaning(learned, users)
    rows = nearest_trained(catalogue, meaning, STAND_INS)
    closeness = normalize(catalogue.columns.meaning.products(meaning, rows).clamp(min=0) ** 4, p=1)
    return users.looking.items + Neighbours(rows, _lack_of_likes(learned, users) * closeness).matrix(len(catalogue))
