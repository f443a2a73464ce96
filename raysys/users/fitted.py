"""What training fitted of a batch of users, as a shard answers it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse


def likes_of(history: sparse.csr_array) -> sparse.csr_array:
    return history.maximum(0)


class FittedUsers(NamedTuple):
    """A user whom the model does not know is all zeros."""

    history: sparse.csr_array  # [users, items], negative for a dislike
    vectors: np.ndarray  # [users, vocabulary's width]
    embeddings: np.ndarray  # [users, backbone's width]

    @classmethod
    def combined(cls, answers: Sequence["FittedUsers"]) -> "FittedUsers":
        """From several owners' answers about the same users. A user is zero in all but their owner's."""
        return cls(*(sum(column[1:], column[0]) for column in zip(*answers, strict=True)))
