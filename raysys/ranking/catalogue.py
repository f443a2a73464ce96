"""What ranking knows about every item. Items are few enough to copy to each process."""

import heapq
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch

from raysys.data.columns import ITEM, TEXT
from raysys.ranking.listing import Placed
from raysys.store import folder as files
from raysys.store.locations import Location
from raysys.store.rows import Tensors, load_parquet, load_tensors, save_parquet, save_tensors


class Catalogue:
    """The first `trained` rows never move, since histories refer to them. Later ones are reused.

    The tensors, one row an item:

    likes                   fitted likes; 0 for a cold item
    available               whether it may be recommended
    popularity              log of `likes`, or its prediction from the text for a cold item
    features                the encoder's standardised output, of unit length
    lengths                 their length before that
    vectors, log_sum        h of Eq. 8, and the log of its normaliser
    embeddings              in the backbone's space
    regressed, borrowed     estimates of the embedding by regression on the text, and from similar texts
    KIND_rows, KIND_weights the item's collaborative, semantic and lexical neighbours, which are trained rows
    meaning                 added for newcomers: as `features`, under the profile encoder
    """

    def __init__(self, ids: list[str], texts: list[str], tensors: Tensors) -> None:
        self.ids, self.texts, self.tensors, self.trained = ids, texts, tensors, len(ids)
        self.cold = tensors["likes"].numpy() == 0
        self._rows = {item: row for row, item in enumerate(ids)}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, ids: Sequence[str]) -> np.ndarray:
        """The row of each id, or -1."""
        return np.array([self._rows.get(item, -1) for item in ids], dtype=np.int64)

    def is_news(self, item: str, text: str) -> bool:
        """An unknown item, or one whose text has changed."""
        row = self._rows.get(item)
        return row is None or text != self.texts[row]

    def is_warm(self, item: str) -> bool:
        return item in self._rows and not self.cold[self._rows[item]]

    def put(self, item: str, text: str, placed: Placed) -> int:
        """Write a cold item into its row, or into the first free one."""
        if item not in self._rows:
            if not self._free:
                self._grow()
            self._rows[item] = heapq.heappop(self._free)
        row = self._rows[item]
        self.ids[row], self.texts[row] = item, text
        for name, values in placed.items():
            self.tensors[name].numpy()[row] = values
        return row

    def remove(self, row: int) -> None:
        self.tensors["available"][row] = False
        if row >= self.trained:
            del self._rows[self.ids[row]]
            self.ids[row] = self.texts[row] = ""
            heapq.heappush(self._free, row)

    def _grow(self) -> None:
        more = max(64, len(self) // 16, (len(self) - self.trained) // 2)
        self._free = list(range(len(self), len(self) + more))
        self.ids += [""] * more
        self.texts += [""] * more
        self.cold = np.append(self.cold, np.ones(more, bool))
        for name, tensor in self.tensors.items():
            self.tensors[name] = torch.cat([tensor, tensor.new_zeros(more, *tensor.shape[1:])])

    def save(self, folder: Location) -> None:
        save_tensors(self.tensors, folder / files.CATALOGUE)
        save_parquet(pa.table({ITEM: self.ids, TEXT: self.texts}), folder / files.ITEMS)

    @classmethod
    def load(cls, folder: Location) -> "Catalogue":
        items = load_parquet(folder / files.ITEMS)
        return cls(items[ITEM].to_pylist(), items[TEXT].to_pylist(), load_tensors(folder / files.CATALOGUE))
