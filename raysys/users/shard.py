"""Everything that a model knows about one range of users."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from raysys.audience.merge import Partial, join
from raysys.data.history import History
from raysys.users.events import StoredEvents, events_from_format_2
from raysys.users.fitted import FittedUsers
from raysys.users.segment import Segment


class Owner(Protocol):
    """Whatever answers for some users: a shard, or shards in other processes."""

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        """The k likeliest users for item vectors [items, width]."""

    def look_up(self, ids: Sequence[str | None]) -> FittedUsers:
        """The users that it owns, and zeros for the others."""

    def most_active(self, count: int) -> list[tuple[int, str]]:
        """At least the `count` users with most likes, each after their number of likes."""


@dataclass
class UserShard:
    segments: list[Segment]
    item_ids: pa.Array  # of the trained items, by row
    stored_events: StoredEvents | None  # format 2 has none

    def ids(self) -> list[str]:
        return [user for segment in self.segments for user in segment.directory.ids.to_pylist()]

    def rows(self, ids: Sequence[str | None]) -> np.ndarray:
        """Each user's row in the model, or -1 if this shard does not own them."""
        rows = np.full(len(ids), -1)
        for segment in self.segments:
            own = segment.find(ids)
            rows[own >= 0] = segment.rows.start + own[own >= 0]
        return rows

    def remove(self, ids: Sequence[str]) -> None:
        """From now on these users are in no audience, and nothing is known of them."""
        for segment in self.segments:
            segment.remove(ids)

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        return join([segment.search(items, k, with_embeddings, excluded) for segment in self.segments], k)

    def look_up(self, ids: Sequence[str | None]) -> FittedUsers:
        found = FittedUsers.combined([segment.look_up(ids, len(self.item_ids)) for segment in self.segments])
        if self.stored_events is None:
            return found._replace(events=events_from_format_2(found.history))
        return found.with_events(self.stored_events.of(self.rows(ids)))

    def with_item_ids(self, events: History) -> History:
        return events._replace(item=self.item_ids.take(events.item).to_numpy(zero_copy_only=False))

    def most_active(self, count: int) -> list[tuple[int, str]]:
        return [user for segment in self.segments for user in segment.directory.most_active(count)]


class EmptyShard(UserShard):
    """Of a model that has only a catalogue."""

    def __init__(self, item_ids: pa.Array, vocabulary_width: int, backbone_width: int) -> None:
        super().__init__([], item_ids, None)
        self.widths = vocabulary_width, backbone_width

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        embeddings = np.zeros((len(items), 0, self.widths[1]), np.float32) if with_embeddings else None
        nobody = np.zeros((len(items), 0), np.float32)
        return Partial(range(0), nobody.astype(object), nobody, np.zeros(len(items), np.float32), embeddings)

    def look_up(self, ids: Sequence[str | None]) -> FittedUsers:
        return FittedUsers.unknown(len(ids), len(self.item_ids), *self.widths)
