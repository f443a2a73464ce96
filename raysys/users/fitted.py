"""What training fitted of a batch of users, as a shard answers it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from raysys.data.history import NOTHING, History

NO_EVENTS = NOTHING._replace(item=np.zeros(0, np.int32))


def likes_of(history: sparse.csr_array) -> sparse.csr_array:
    return history.maximum(0)


class FittedUsers(NamedTuple):
    """A user whom the model does not know is all zeros."""

    history: sparse.csr_array  # [users, items], negative for a dislike
    vectors: np.ndarray  # [users, vocabulary's width]
    embeddings: np.ndarray  # [users, backbone's width]
    events: History = NO_EVENTS  # that the history came from, by position and catalogue row

    @classmethod
    def unknown(cls, count: int, items: int, vocabulary_width: int, backbone_width: int) -> FittedUsers:
        vectors, embeddings = (np.zeros((count, width), np.float32) for width in (vocabulary_width, backbone_width))
        return cls(sparse.csr_array((count, items), dtype=np.float32), vectors, embeddings)

    def with_events(self, events: History) -> FittedUsers:
        """Only those of fitted pairs count."""
        return self._replace(events=events.of_pairs(*self.history.nonzero()))

    @classmethod
    def combined(cls, answers: Sequence[FittedUsers]) -> FittedUsers:
        """From several owners' answers about the same users. A user is zero in all but their owner's."""
        *arrays, events = zip(*answers, strict=True)
        history, vectors, embeddings = (sum(column[1:], column[0]) for column in arrays)
        return cls(history, vectors, embeddings, History.joined(events))
