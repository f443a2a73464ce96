"""What ranking knows about every item. Items are few enough to copy to each process."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file

from raysys.data.columns import ITEM, TEXT
from raysys.store import folder as files
from raysys.store.rows import Tensors, save_tensors


@dataclass(frozen=True)
class Catalogue:
    """Rows are never removed or reordered, since histories refer to them. The tensors, one row an item:

    likes                   fitted likes; 0 for a cold item
    available               whether it may be recommended
    popularity              log of `likes`, or its prediction from the text for a cold item
    features                the encoder's standardised output, of unit length
    vectors, log_sum        h of Eq. 8, and the log of its normaliser
    embeddings              in the backbone's space
    regressed, borrowed     estimates of the embedding by regression on the text, and from similar texts
    KIND_rows, KIND_weights the item's collaborative, semantic and lexical neighbours
    """

    ids: list[str]
    texts: list[str]
    tensors: Tensors

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def cold(self) -> np.ndarray:
        return self.tensors["likes"].numpy() == 0

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.ids)}

    def rows(self, ids: Sequence[str]) -> np.ndarray:
        """The newest row of each id, or -1."""
        return np.array([self._rows.get(item, -1) for item in ids], dtype=np.int64)

    def is_news(self, item: str, text: str) -> bool:
        """An unknown item, or a cold one whose text has changed. A warm item stays as it was trained."""
        row = self._rows.get(item)
        return row is None or bool(self.cold[row] and text != self.texts[row])

    def extended(self, others: list["Catalogue"]) -> "Catalogue":
        """With further items, each of which retires any earlier row of its id."""
        parts = [self, *others]
        ids = [item for part in parts for item in part.ids]
        tensors = {name: torch.cat([part.tensors[name] for part in parts]) for name in self.tensors}
        tensors["available"] &= torch.tensor(~pd.Index(ids).duplicated(keep="last"))
        return Catalogue(ids, [text for part in parts for text in part.texts], tensors)

    def save(self, folder: Path) -> None:
        save_tensors(self.tensors, folder / files.CATALOGUE)
        pd.DataFrame({ITEM: self.ids, TEXT: self.texts}).to_parquet(folder / files.ITEMS, index=False)

    @classmethod
    def load(cls, folder: Path) -> "Catalogue":
        items = pd.read_parquet(folder / files.ITEMS)
        return cls(items[ITEM].tolist(), items[TEXT].tolist(), load_file(folder / files.CATALOGUE))
