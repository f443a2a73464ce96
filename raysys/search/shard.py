"""Everything that a model knows about one range of users."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.columns import USER
from raysys.data.pairs import Pairs
from raysys.search.exact import exact_search
from raysys.search.merge import Partial
from raysys.search.quantised import QuantisedIndex, int8_is_fast
from raysys.store.rows import part_path, read_rows, read_table, write_rows

QUANTISE_FROM = 1 << 16  # rows; below, the exact search takes about a millisecond


class Users(NamedTuple):
    """What ranking needs of a batch of users. One that the model does not know is all zeros."""

    history: sparse.csr_array  # [users, items], negative for a dislike
    vectors: np.ndarray  # [users, vocabulary's width]
    embeddings: np.ndarray  # [users, backbone's width]

    def take(self, rows: np.ndarray | slice) -> "Users":
        return Users(self.history[rows], self.vectors[rows], self.embeddings[rows])


def combine(answers: list[Users]) -> Users:
    """Join the shards' answers to one `look_up`. A user is zero in all but their owner's."""
    return Users(*(sum(column[1:], column[0]) for column in zip(*answers, strict=True)))


class UserShard:
    def __init__(self, rows: range, table: pa.Table, vectors: Tensor, bias: Tensor, embeddings: Tensor) -> None:
        """`table` is a `Pairs.table()` of the fitted pairs. The search runs on the device of `vectors`."""
        self.rows, self.table = rows, table
        self.ids = table[USER].combine_chunks()
        self.vectors, self.bias, self.embeddings = vectors, bias, embeddings.cpu()

    @classmethod
    def load(cls, folder: Path, rows: range, device: torch.device) -> "UserShard":
        vectors, bias, embeddings = read_rows(folder, rows, "vectors", "bias", "embeddings").values()
        return cls(rows, read_table(folder, rows), vectors.to(device), bias.to(device), embeddings)

    def save(self, folder: Path) -> None:
        write_rows(folder, self.rows, {"vectors": self.vectors, "bias": self.bias, "embeddings": self.embeddings})
        pq.write_table(self.table, part_path(folder, self.rows, ".parquet"))

    @cached_property
    def index(self) -> QuantisedIndex | None:
        worthwhile = len(self.rows) >= QUANTISE_FROM and int8_is_fast(self.vectors.device)
        return QuantisedIndex(self.vectors, self.bias) if worthwhile else None

    @cached_property
    def positions(self) -> pd.Index:
        return pd.Index(self.ids.to_numpy(zero_copy_only=False), dtype=object)

    def search(self, items: np.ndarray, k: int, with_embeddings: bool = False) -> Partial:
        """This shard's k likeliest users for item vectors [items, width]."""
        queries = torch.tensor(items, device=self.vectors.device)
        hits = self.index.search(queries, k) if self.index else exact_search(queries, self.vectors, self.bias, k)
        logits, rows, log_sum = (tensor.cpu().numpy() for tensor in hits)
        ids = self.ids.take(rows.ravel()).to_numpy(zero_copy_only=False).reshape(rows.shape)
        return Partial(self.rows, ids, logits, log_sum, self.embeddings.numpy()[rows] if with_embeddings else None)

    def look_up(self, ids: list[str | None], items: int) -> Users:
        """The users that this shard owns, and zeros for the others."""
        rows = self.positions.get_indexer(pd.Index(ids, dtype=object))
        owned = rows >= 0
        pairs = Pairs.from_table(self.table.take(rows[owned]))
        history = sparse.csr_array((pairs.weight, (np.flatnonzero(owned)[pairs.user], pairs.item)), (len(ids), items))
        vectors, embeddings = (table[rows].cpu().numpy() * owned[:, None] for table in (self.vectors, self.embeddings))
        return Users(history, vectors, embeddings)
