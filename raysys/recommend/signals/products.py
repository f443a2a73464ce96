"""Inner products of a user's vector and an item's."""

from torch import Tensor

from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned


def audience(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """log p(user | item), less the user's bias, which is the same for every item."""
    columns = learned.catalogue.columns
    return columns.vectors.products(users.vectors, candidates.rows).sub_(columns.log_sum.gather(candidates.rows))


def embeddings(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """The backbone's own score."""
    return learned.catalogue.columns.embeddings.products(users.embeddings, candidates.rows)


def regressed(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """The backbone's score, with the item's embedding regressed from its text."""
    return learned.catalogue.columns.regressed.products(users.embeddings, candidates.rows)


def borrowed(learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """The backbone's score, with the item's embedding taken from similar texts."""
    return learned.catalogue.columns.borrowed.products(users.embeddings, candidates.rows)
