"""The ids and histories of a range of users, as flat arrays that are searched where they lie on disk."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy import sparse

from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.platform.rows import Tensors, spans

CHECKED_KEYS = 64


def directory_of(pairs: Pairs) -> Tensors:
    ids = pa.chunked_array([pa.array(pairs.ids, pa.large_string())]).combine_chunks()
    offsets = np.frombuffer(ids.buffers()[1], np.int64)[ids.offset : ids.offset + len(ids) + 1]
    arrays = {
        "keys": pairs.keys.view(np.int64),
        "id_offsets": offsets - offsets[0],
        "id_bytes": np.frombuffer(ids.buffers()[2], np.uint8)[offsets[0] : offsets[-1]],
        "history_offsets": pairs.offsets,
        "history_items": pairs.item,
        "history_weights": pairs.weight,
    }
    return {name: torch.tensor(array) for name, array in arrays.items()}


class Directory:
    def __init__(self, tensors: Tensors, within: slice) -> None:
        """`tensors` include a `directory_of`. Rows count from the start of `within`."""
        ends = slice(within.start, within.stop + 1)
        self.keys = tensors["keys"].numpy().view(np.uint64)[within]
        buffers = pa.py_buffer(tensors["id_offsets"].numpy()[ends]), pa.py_buffer(tensors["id_bytes"].numpy())
        self.ids = pa.LargeStringArray.from_buffers(len(self.keys), *buffers)
        self.offsets = tensors["history_offsets"].numpy()[ends]
        self.items, self.weights = tensors["history_items"].numpy(), tensors["history_weights"].numpy()

    def is_keyed_right(self) -> bool:
        """Whether `find` finds a sample of the stored ids. If it did not, every user would pass for a stranger."""
        rows = np.arange(0, len(self.keys), 1 + len(self.keys) // CHECKED_KEYS)
        return np.array_equal(self.find(self.ids_of(rows)), rows)

    def ids_of(self, rows: np.ndarray) -> np.ndarray:
        return self.ids.take(rows.ravel()).to_numpy(zero_copy_only=False).reshape(rows.shape)

    def find(self, ids: np.ndarray | pd.Index) -> np.ndarray:
        """Each id's row, or -1."""
        ids = np.asarray(ids, dtype=object)
        keys, found = user_keys(ids), np.full(len(ids), -1)
        left, rows = np.arange(len(ids)), self.keys.searchsorted(keys)
        while len(left):  # more than once only where two ids share a hash
            matching = (rows < len(self.keys)) & (self.keys[rows.clip(max=len(self.keys) - 1)] == keys[left])
            left, rows = left[matching], rows[matching]
            same = self.ids_of(rows) == ids[left]
            found[left[same]] = rows[same]
            left, rows = left[~same], rows[~same] + 1
        return found

    def histories(self, rows: np.ndarray, items: int) -> sparse.csr_array:
        """Signed weights [rows, items]. Row -1 is empty."""
        owner, places = spans(self.offsets, rows)
        return sparse.csr_array((self.weights[places], (owner, self.items[places])), (len(rows), items))

    def likes(self, items: int) -> sparse.csr_array:
        """Of all these users [users, items], without their dislikes."""
        own, starts = slice(self.offsets[0], self.offsets[-1]), self.offsets - self.offsets[0]
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        likes = sparse.csr_array(
            (self.weights[own].clip(min=0), self.items[own].copy(), starts), (len(self.keys), items)
        )
        likes.eliminate_zeros()
        likes.sort_indices()
        return likes

    def most_active(self, count: int) -> list[tuple[int, str]]:
        """Numbers of likes, with their users."""
        likes = np.diff(self.likes(int(self.items.max(initial=0)) + 1).indptr)
        rows = np.argsort(-likes, kind="stable")[:count]
        return list(zip(likes[rows].tolist(), self.ids_of(rows), strict=True))
