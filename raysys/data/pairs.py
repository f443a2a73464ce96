"""The interactions of a range of users, as flat arrays and as a table with one row a user."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from raysys.data.columns import USER
from raysys.data.keys import mix

LISTS = ("item", "weight", "split", "time")


@dataclass(frozen=True)
class Pairs:
    """Distinct pairs, ordered by user and then by time."""

    ids: pd.Index  # one for each user
    keys: np.ndarray  # their `user_keys`
    user: np.ndarray  # position in `ids`
    item: np.ndarray  # catalogue row
    weight: np.ndarray  # negative for a dislike
    split: np.ndarray
    time: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        """Where each user's pairs start, and where the last one's end."""
        return np.append(0, np.bincount(self.user, minlength=len(self.ids)).cumsum())

    def table(self) -> pa.Table:
        offsets = pa.array(self.offsets)
        lists = {name: pa.LargeListArray.from_arrays(offsets, pa.array(getattr(self, name))) for name in LISTS}
        return pa.table({USER: pa.array(self.ids, pa.large_string()), "key": self.keys, **lists})

    @classmethod
    def from_table(cls, table: pa.Table) -> Pairs:
        user = np.repeat(np.arange(len(table), dtype=np.int32), pc.list_value_length(table["item"]).to_numpy())
        flat = {name: pc.list_flatten(table[name]).to_numpy() for name in LISTS}
        return cls(pd.Index(table[USER].to_pandas()), table["key"].to_numpy(), user, **flat)

    def where(self, chosen: np.ndarray | slice) -> Pairs:
        """The same users with some of their pairs."""
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool and chosen.all():
            return self
        return Pairs(self.ids, self.keys, *(getattr(self, name)[chosen] for name in ("user", *LISTS)))

    def joined(self, later: Pairs) -> Pairs:
        """With later pairs of the same users."""
        columns = (np.concatenate([getattr(self, name), getattr(later, name)]) for name in ("user", *LISTS))
        both = Pairs(self.ids, self.keys, *columns)
        return both.where(both.user.argsort(kind="stable"))

    def first(self, users: int) -> Pairs:
        """Copied, so that the others can be freed."""
        return replace(
            self, ids=self.ids[:users].take(range(min(users, len(self.ids)))), keys=self.keys[:users].copy()
        ).where(self.user < users)

    def draws(self, seed: int, part: slice = slice(None)) -> np.ndarray:
        """A number from 0 to 1 for each pair, which depends on nothing but the pair and the seed."""
        items = mix(self.item[part].astype(np.int64) + (seed << 32))
        return mix(self.keys[self.user[part]] ^ items) / 2.0**64

    def matrix(self, items: int) -> sparse.csr_array:
        """Signed weights [users, items]."""
        return sparse.csr_array((self.weight, (self.user, self.item)), shape=(len(self.ids), items))

    def likes(self, split: int) -> Pairs:
        return self.where((self.split == split) & (self.weight > 0))
