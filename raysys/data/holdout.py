"""Which pairs are fitted, which choose settings, and which are only scored."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.platform.locations import Location, write_whole

BLOCK = 1 << 20
HELD_OUT = 0.2  # of items and of the other items' pairs, as in the paper; of all pairs in a split by time


@dataclass(frozen=True)
class Holdout:
    """A rule that gives a pair its split from the pair alone, so that every worker can apply it to its own users.

    `given` keeps the table's splits. `random` and `time` divide the table's train rows, and drop its others.
    """

    kind: Literal["given", "random", "time"]
    item_split: np.ndarray | None = None  # the split of all pairs of a held-out item; TRAIN for the other items
    cutoff: float = np.inf
    seed: int = 0

    def apply(self, pairs: Pairs) -> Pairs:
        if self.item_split is None:
            return pairs
        pairs = pairs.where(pairs.split == Split.TRAIN)
        blocks = (slice(start, start + BLOCK) for start in range(0, max(1, len(pairs.user)), BLOCK))
        return replace(pairs, split=np.concatenate([self._split(pairs, part, self.item_split) for part in blocks]))

    def validates(self, keys: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether pairs that were not fitted are validation rows, from each one's user key and item row."""
        count = len(items)
        # A split by time fits all that is before its cutoff, so these pairs came after it.
        columns = np.ones(count), np.full(count, Split.TRAIN), np.full(count, np.inf)
        return (
            self.apply(Pairs(pd.RangeIndex(count), keys, np.arange(count), items, *columns)).split == Split.VALIDATION
        )

    @classmethod
    def load(cls, path: Location) -> "Holdout":
        saved = cls(**json.loads(path.read_bytes()))
        return saved if saved.item_split is None else replace(saved, item_split=np.array(saved.item_split, np.int8))

    def save(self, path: Location) -> None:
        item_split = None if self.item_split is None else self.item_split.tolist()
        write_whole(path, json.dumps(asdict(self) | {"item_split": item_split}).encode())

    def _split(self, pairs: Pairs, part: slice, item_split: np.ndarray) -> np.ndarray:
        draw = pairs.draws(self.seed, part)
        held = pairs.time[part] >= self.cutoff if self.kind == "time" else draw < HELD_OUT
        half = 0.5 if self.kind == "time" else HELD_OUT / 2
        by_pair = np.where(held, np.where(draw < half, Split.VALIDATION, Split.TEST), Split.TRAIN)
        by_item = item_split[pairs.item[part]]
        return np.where(by_item == Split.TRAIN, by_pair, by_item).astype(np.int8)


def random_holdout(usable: np.ndarray, seed: int) -> Holdout:
    """The paper's protocol: a fifth of the `usable` items turn cold, and the other items' pairs split 8:1:1."""
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
    return Holdout("random", _halves(len(usable), shuffled[: round(HELD_OUT * len(shuffled))]), seed=seed)


def time_holdout(usable: np.ndarray, first_seen: np.ndarray, times: np.ndarray, seed: int) -> Holdout:
    """The newest fifth of the pairs is held out, and items first seen in that period are cold."""
    cutoff = float(np.quantile(times, 1 - HELD_OUT))
    newest = np.random.default_rng(seed).permutation(np.flatnonzero(usable & (first_seen >= cutoff)))
    return Holdout("time", _halves(len(usable), newest), cutoff, seed)


def _halves(items: int, cold: np.ndarray) -> np.ndarray:
    split = np.full(items, Split.TRAIN, np.int8)
    split[cold[::2]], split[cold[1::2]] = Split.VALIDATION, Split.TEST
    return split
