"""Which items each user of a batch may be shown."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.keys import places_of
from raysys.recommend.context import UserContext


@dataclass(frozen=True)
class Allowed:
    admitted: Tensor  # [items], the same for all users
    hidden: sparse.csr_array  # [users, items]: not 0 for those that a user may not be shown even so

    def of(self, rows: Tensor | None = None) -> Tensor:
        """[users, n], for each user's `rows` [users, n] or else for every item."""
        if rows is None:
            allowed = self.admitted.repeat(self.hidden.shape[0], 1)
            allowed.numpy().put(self._hidden_cells, False)
            return allowed
        cells = np.arange(len(rows))[:, None] * len(self.admitted) + rows.numpy()
        return torch.from_numpy(self.admitted.numpy()[rows.numpy()] & (places_of(self._hidden_cells, cells) < 0))

    def without(self, hidden: sparse.csr_array) -> Allowed:
        return Allowed(self.admitted, abs(self.hidden) + hidden)

    def take(self, users: slice) -> Allowed:
        return Allowed(self.admitted, self.hidden[users])

    def among(self, pairs: sparse.csr_array) -> sparse.csr_array:
        """Those entries of `pairs` [users, items] that are allowed."""
        kept = pairs - pairs * (self.hidden != 0)
        kept.data *= self.admitted.numpy()[kept.indices]
        return kept

    @cached_property
    def most_hidden(self) -> int:
        """From any one user."""
        return int(np.diff(self.hidden.indptr).max(initial=0))

    @cached_property
    def _hidden_cells(self) -> np.ndarray:
        """Their places in a flat [users, items], in order."""
        return np.sort(np.ravel_multi_index(self.hidden.nonzero(), self.hidden.shape))


def not_met(users: UserContext, admitted: Tensor) -> Allowed:
    """The `admitted` [items] that are new to each user, and not barred. A search also finds what they have met."""
    allowed = Allowed(admitted, sparse.csr_array(users.history.shape) if users.searches else users.history)
    return allowed if users.barred is None else allowed.without(users.barred)
