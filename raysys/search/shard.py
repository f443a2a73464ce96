"""Everything that a model knows about one range of users."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.history import History
from raysys.errors import InputError
from raysys.search.directory import Directory
from raysys.search.exact import Hits
from raysys.search.merge import Partial, join
from raysys.search.quantised import Search, scanner
from raysys.store import folder as files
from raysys.store.events import StoredEvents, events_from_format_2
from raysys.store.folder import Saved
from raysys.store.items import read_item_ids
from raysys.store.locations import Location
from raysys.store.rows import Tensors, load_tensors, overlaps

INDEX = ".faiss"


class Users(NamedTuple):
    """What ranking needs of a batch of users. One that the model does not know is all zeros."""

    history: sparse.csr_array  # [users, items], negative for a dislike
    vectors: np.ndarray  # [users, vocabulary's width]
    embeddings: np.ndarray  # [users, backbone's width]

    def take(self, rows: np.ndarray | slice) -> "Users":
        return Users(self.history[rows], self.vectors[rows], self.embeddings[rows])


def combine(answers: Sequence[Users]) -> Users:
    """Join the shards' answers to one `look_up`. A user is zero in all but their owner's."""
    return Users(*(sum(column[1:], column[0]) for column in zip(*answers, strict=True)))


class Owner(Protocol):
    """Whatever answers for some users: a shard, or shards in other processes."""

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        """The k likeliest users for item vectors [items, width]."""

    def look_up(self, ids: Sequence[str | None], items: int) -> Users:
        """The users that it owns, and zeros for the others."""

    def events(self, ids: Sequence[str | None]) -> History:
        """What the users that it owns had done by training. Its users are positions in `ids`, and its items are ids."""

    def most_active(self, count: int) -> list[tuple[int, str]]:
        """At least the `count` users with most likes, each after their number of likes."""


class Segment:
    """Users who lie in one file."""

    def __init__(self, rows: range, tensors: Tensors, first: int, device: torch.device) -> None:
        """`tensors` have a directory, `vectors`, `bias` and `embeddings`, in which these users start at `first`."""
        self.rows, self.device, within = rows, device, slice(first, first + len(rows))
        self.directory = Directory(tensors, within)
        self.vectors, self.bias, self.embeddings = (tensors[it][within] for it in ("vectors", "bias", "embeddings"))
        self.removed = np.zeros(0, np.int64)

    @cached_property
    def index(self) -> Search:
        return scanner(self.vectors.to(self.device), self.bias.to(self.device))

    def removed_with(self, ids: Sequence[str]) -> np.ndarray:
        if not len(ids):
            return self.removed
        rows = self.directory.find(np.array(ids, dtype=object))
        return np.union1d(self.removed, rows[rows >= 0])

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        barred = self.removed_with(excluded)
        hits = self._search(torch.tensor(items, device=self.device), min(k, len(self.rows) - len(barred)), barred)
        logits, rows, log_sum = (tensor.numpy() for tensor in hits)
        embeddings = _floats(self.embeddings, rows) if with_embeddings else None
        return Partial(self.rows, self.directory.ids_of(rows), logits, log_sum, embeddings)

    def _search(self, queries: Tensor, k: int, barred: np.ndarray) -> Hits:
        """Barred users stay in the normaliser, so that removing one changes nobody else's score."""
        depth = max(1, k + min(k, len(barred)))
        while True:
            logits, rows, log_sum = (tensor.cpu() for tensor in self.index(queries, min(depth, len(self.rows))))
            kept = torch.from_numpy(~np.isin(rows.numpy(), barred))
            if (kept.sum(1) >= k).all():
                kept &= kept.cumsum(1) <= k
                return Hits(logits[kept].view(len(rows), k), rows[kept].view(len(rows), k), log_sum)
            depth *= 4

    def find(self, ids: Sequence[str | None]) -> np.ndarray:
        """Each user's row in this segment, or -1."""
        rows = self.directory.find(np.array([user or "" for user in ids], dtype=object))
        rows[np.isin(rows, self.removed)] = -1
        return rows

    def look_up(self, ids: Sequence[str | None], items: int) -> Users:
        rows = self.find(ids)
        vectors, embeddings = (_floats(table, rows) * (rows >= 0)[:, None] for table in (self.vectors, self.embeddings))
        return Users(self.directory.histories(rows, items), vectors, embeddings)

    def most_active(self, count: int) -> list[tuple[int, str]]:
        return self.directory.most_active(count)


def _floats(table: Tensor, rows: np.ndarray) -> np.ndarray:
    return table.numpy()[rows].astype(np.float32, copy=False)


class UserShard:
    """Any range of a model's users. Their files are memory-mapped, and not read into the process."""

    def __init__(self, folder: Location, rows: range, device: torch.device) -> None:
        self.rows, self.segments = rows, []
        self.stored: StoredEvents | None = None
        for path, part, within in overlaps(folder, rows, ".safetensors"):
            segment = Segment(part[within], load_tensors(path), within.start, device)
            if not segment.directory.is_keyed_right():
                raise InputError(f"{path}: its users are not stored under their keys; the file is damaged")
            if device.type == "cpu" and path.with_suffix(INDEX).exists():
                from raysys.search.approximate import ApproximateIndex

                index = ApproximateIndex.load(path.with_suffix(INDEX), segment.vectors, segment.bias, within.start)
                segment.index = index.search
            self.segments.append(segment)

    def load_events(self, saved: Saved) -> None:
        """For `events`."""
        self.item_ids = read_item_ids(saved.files)
        if any(name.startswith(files.EVENTS) for name in saved.manifest.files):
            self.stored = StoredEvents(saved.files / files.EVENTS, self.rows)

    def ids(self) -> list[str]:
        return [user for segment in self.segments for user in segment.directory.ids.to_pylist()]

    def remove(self, ids: Sequence[str]) -> None:
        """From now on these users are in no audience, and nothing is known of them."""
        for segment in self.segments:
            segment.removed = segment.removed_with(ids)

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        return join([segment.search(items, k, with_embeddings, excluded) for segment in self.segments], k)

    def look_up(self, ids: Sequence[str | None], items: int) -> Users:
        return combine([segment.look_up(ids, items) for segment in self.segments])

    def events(self, ids: Sequence[str | None]) -> History:
        if self.stored is None:
            found = events_from_format_2(self.look_up(ids, len(self.item_ids)).history)
        else:
            rows = np.full(len(ids), -1)
            for segment in self.segments:
                own = segment.find(ids)
                rows[own >= 0] = segment.rows.start + own[own >= 0]
            found = self.stored.of(rows)
        return found._replace(item=self.item_ids.take(found.item).to_numpy(zero_copy_only=False))

    def most_active(self, count: int) -> list[tuple[int, str]]:
        return [user for segment in self.segments for user in segment.most_active(count)]
