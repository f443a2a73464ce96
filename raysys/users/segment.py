"""The users who lie in one file of a model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from raysys.audience.merge import Partial
from raysys.errors import InputError
from raysys.index.quantised import scanning_index
from raysys.index.vectors import VectorIndex
from raysys.platform.locations import Location
from raysys.platform.rows import Tensors, load_tensors, overlaps
from raysys.users.directory import Directory
from raysys.users.fitted import FittedUsers

INDEX_SUFFIX = ".faiss"


class Segment:
    def __init__(self, rows: range, tensors: Tensors, first: int, device: torch.device) -> None:
        """`tensors` have a directory, `vectors`, `bias` and `embeddings`, in which these users start at `first`."""
        self.rows, self.device, within = rows, device, slice(first, first + len(rows))
        self.directory = Directory(tensors, within)
        self.vectors, self.bias, self.embeddings = (tensors[it][within] for it in ("vectors", "bias", "embeddings"))
        self._removed = np.zeros(0, np.int64)
        self._not_removed: Tensor | None = None

    @cached_property
    def index(self) -> VectorIndex:
        return scanning_index(self.vectors.to(self.device), self.bias.to(self.device))

    def remove(self, ids: Sequence[str]) -> None:
        self._removed = self._removed_with(ids)
        self._not_removed = self._all_but(self._removed)

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False, excluded: Sequence[str] = ()) -> Partial:
        """Removed and excluded users stay in the normaliser, so that leaving one out changes nobody else's score."""
        barred, allowed = self._removed, self._not_removed
        if len(excluded):
            barred = self._removed_with(excluded)
            allowed = self._all_but(barred)
        # Embeddings are for placing an item, whose normaliser is then only one signal among many.
        index = self.index.rough if with_embeddings else self.index
        hits = index.search(torch.tensor(items, device=self.device), min(k, len(self.rows) - len(barred)), allowed)
        logits, rows, log_sum = (tensor.cpu().numpy() for tensor in hits)
        embeddings = _floats(self.embeddings, rows) if with_embeddings else None
        return Partial(self.rows, self.directory.ids_of(rows), logits, log_sum, embeddings)

    def find(self, ids: Sequence[str | None]) -> np.ndarray:
        """Each user's row in this segment, or -1."""
        rows = self.directory.find(np.array([user or "" for user in ids], dtype=object))
        rows[np.isin(rows, self._removed)] = -1
        return rows

    def look_up(self, ids: Sequence[str | None], items: int) -> FittedUsers:
        rows = self.find(ids)
        vectors, embeddings = (_floats(table, rows) * (rows >= 0)[:, None] for table in (self.vectors, self.embeddings))
        return FittedUsers(self.directory.histories(rows, items), vectors, embeddings)

    def _removed_with(self, ids: Sequence[str]) -> np.ndarray:
        rows = self.directory.find(np.array(ids, dtype=object))
        return np.union1d(self._removed, rows[rows >= 0])

    def _all_but(self, rows: np.ndarray) -> Tensor | None:
        if not len(rows):
            return None
        allowed = torch.ones(1, len(self.rows), dtype=torch.bool, device=self.device)
        allowed[0, torch.from_numpy(rows)] = False
        return allowed


def _floats(table: Tensor, rows: np.ndarray) -> np.ndarray:
    return table.numpy()[rows].astype(np.float32, copy=False)


def open_segments(folder: Location, rows: range, device: torch.device) -> list[Segment]:
    """Any range of a model's users. Their files are memory-mapped, and not read into the process."""
    segments = []
    for path, file_rows, within in overlaps(folder, rows, ".safetensors"):
        segment = Segment(file_rows[within], load_tensors(path), within.start, device)
        if not segment.directory.is_keyed_right():
            raise InputError(f"{path}: its users are not stored under their keys; the file is damaged")
        if device.type == "cpu" and (index_file := path.with_suffix(INDEX_SUFFIX)).exists():
            from raysys.index.inverted import InvertedIndex

            segment.index = InvertedIndex.load(index_file, segment.vectors, segment.bias, within.start)
        segments.append(segment)
    return segments
