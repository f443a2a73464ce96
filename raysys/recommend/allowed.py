"""Which items each user of a batch may be shown."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.index.entries import entries_at
from raysys.recommend.context import UserContext


class Allowed(NamedTuple):
    admitted: Tensor  # [items], the same for all users
    hidden: sparse.csr_array  # [users, items]: not 0 for those that a user may not be shown even so

    def of(self, rows: Tensor | None = None) -> Tensor:
        """[users, n], for each user's `rows` [users, n] or else for every item."""
        if rows is not None:
            return self.admitted[rows] & (entries_at(self.hidden, rows) == 0)
        allowed = self.admitted.repeat(self.hidden.shape[0], 1)
        allowed.numpy()[self.hidden.nonzero()] = False
        return allowed

    def without(self, hidden: sparse.csr_array) -> Allowed:
        return self._replace(hidden=abs(self.hidden) + hidden)

    def take(self, users: slice) -> Allowed:
        return self._replace(hidden=self.hidden[users])

    def among(self, pairs: sparse.csr_array) -> sparse.csr_array:
        """Those entries of `pairs` [users, items] that are allowed."""
        kept = pairs - pairs * (self.hidden != 0)
        kept.data *= self.admitted.numpy()[kept.indices]
        return kept

    @property
    def most_hidden(self) -> int:
        """From any one user."""
        return int(np.diff(self.hidden.indptr).max(initial=0))


def not_met(users: UserContext, admitted: Tensor) -> Allowed:
    """The `admitted` [items] that are new to each user."""
    return Allowed(admitted, users.history)
