"""The interactions of a range of users, as flat arrays and as a table with one row a user."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from raysys.data.columns import USER


def user_keys(ids: pd.Series | pd.Index) -> np.ndarray:
    """A stable 64-bit hash of each id. Users are stored in its order, so any range of rows is a fair sample."""
    codes, distinct = pd.factorize(ids)
    return pd.util.hash_array(np.asarray(distinct, dtype=object), categorize=False)[codes]


@dataclass(frozen=True)
class Pairs:
    """Distinct pairs, ordered by user and then by time."""

    ids: pd.Index  # one for each user
    user: np.ndarray  # position in `ids`
    item: np.ndarray  # catalogue row
    weight: np.ndarray  # negative for a dislike
    split: np.ndarray
    time: np.ndarray

    def table(self) -> pa.Table:
        offsets = pa.array(np.searchsorted(self.user, np.arange(len(self.ids) + 1)), pa.int64())
        lists = {
            name: pa.LargeListArray.from_arrays(offsets, pa.array(getattr(self, name)))
            for name in ("item", "weight", "split", "time")
        }
        return pa.table({USER: pa.array(self.ids, pa.large_string()), **lists})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Pairs":
        lists = {name: table[name].combine_chunks() for name in ("item", "weight", "split", "time")}
        user = np.repeat(np.arange(len(table)), lists["item"].value_lengths().to_numpy())
        flat = {name: column.flatten().to_numpy(zero_copy_only=False) for name, column in lists.items()}
        return cls(pd.Index(table[USER].to_pandas()), user, **flat)

    def where(self, chosen: np.ndarray) -> "Pairs":
        """The same users with some of their pairs."""
        return Pairs(self.ids, *(it[chosen] for it in (self.user, self.item, self.weight, self.split, self.time)))

    def matrix(self, items: int) -> sparse.csr_array:
        """Signed weights [users, items]."""
        return sparse.csr_array((self.weight, (self.user, self.item)), shape=(len(self.ids), items))

    def likes(self, split: int) -> "Pairs":
        return self.where((self.split == split) & (self.weight > 0))


def damp(weights: np.ndarray) -> np.ndarray:
    """Weights above 1 grow as their logarithm, so that a thousand plays do not drown every other row."""
    return np.where(weights > 1, 1 + np.log(np.maximum(weights, 1)), weights).astype(np.float32)
