"""Which pairs are fitted, which choose settings, and which are only scored."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from raysys.data.interactions import Split
from raysys.data.keys import draws
from raysys.data.pairs import Pairs
from raysys.platform.locations import Location, write_whole

BLOCK = 1 << 20
HELD_OUT = 0.2  # of items and of the other items' pairs, as in the paper; of a log's end, or of a user's
MOST_REPLAYED = 1 << 19  # likes
LEAST_COLD = 0.02  # of the items, in a split by time
# In a split by order:
COLD = 0.12  # of the items
NEWCOMERS, VALIDATED, TESTED = 0.1, 0.4, 0.55  # of the users, added up: held out whole, or their last pairs
LAST_PAIRS = 10  # at most


@dataclass(frozen=True)
class Holdout:
    """A rule that gives a pair its split from its user's pairs alone, so every worker can apply it to its own users.

    `given` keeps the table's splits. The other kinds divide the table's train rows, and drop its others.
    """

    kind: Literal["given", "random", "order", "time"]
    item_split: np.ndarray | None = None  # the split of a held-out item's pairs; TRAIN for the other items
    cutoff: float = np.inf  # by time: from here on, pairs validate
    seed: int = 0
    tests_from: float = np.inf  # and from here on they are test rows

    def apply(self, pairs: Pairs) -> Pairs:
        if self.item_split is None:
            return pairs
        pairs = pairs.where(pairs.split == Split.TRAIN)
        by_pair, by_item = self.by_pair(pairs), self.item_split[pairs.item]
        item_decides = (by_item != Split.TRAIN) & ((by_pair == Split.TRAIN) | (self.kind != "time"))
        return replace(pairs, split=np.where(item_decides, by_item, by_pair))

    def by_pair(self, pairs: Pairs) -> np.ndarray:
        """Each pair's split, unless its item is held out."""
        if self.kind == "time":
            return _split(is_test=pairs.time >= self.tests_from, is_held=pairs.time >= self.cutoff)
        if self.kind == "order":
            draw = draws(pairs.keys, self.seed)[pairs.user]
            is_last = _are_last(pairs, self.seed) & (draw < TESTED)
            return _split(is_test=is_last & (draw >= VALIDATED), is_held=is_last | (draw < NEWCOMERS))
        blocks = (pairs.draws(self.seed, slice(it, it + BLOCK)) for it in range(0, max(1, len(pairs.user)), BLOCK))
        return np.concatenate([_split((it >= HELD_OUT / 2) & (it < HELD_OUT), it < HELD_OUT) for it in blocks])

    def validates(self, keys: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Whether pairs that were not fitted may be validation rows, from each one's user key and item row."""
        count = len(items)
        columns = np.ones(count), np.full(count, Split.TRAIN), np.full(count, self.cutoff)
        pairs = Pairs(pd.RangeIndex(count), keys, np.arange(count), items, *columns)
        return self.apply(pairs).split == Split.VALIDATION

    @classmethod
    def load(cls, path: Location) -> Holdout:
        saved = cls(**json.loads(path.read_bytes()))
        return saved if saved.item_split is None else replace(saved, item_split=np.array(saved.item_split, np.int8))

    def save(self, path: Location) -> None:
        item_split = None if self.item_split is None else self.item_split.tolist()
        write_whole(path, json.dumps(asdict(self) | {"item_split": item_split}).encode())


def random_holdout(usable: np.ndarray, seed: int) -> Holdout:
    """The paper's protocol: a fifth of the `usable` items turn cold, and the other items' pairs split 8:1:1."""
    return Holdout("random", _halves(len(usable), _drawn(usable, HELD_OUT * usable.sum(), seed)), seed=seed)


def order_holdout(usable: np.ndarray, seed: int) -> Holdout:
    """For a log that has each user's order, but no times: some users' last pairs, some whole users and some items."""
    return Holdout("order", _halves(len(usable), _drawn(usable, max(2, COLD * usable.sum()), seed)), seed=seed)


def time_holdout(usable: np.ndarray, first_seen: np.ndarray, times: np.ndarray, likes: int, seed: int) -> Holdout:
    """The log's newest likes validate, and then test. `times` are a sample of all `likes`'.

    Where few items first appear in that period, some others are made to, so that the scorer meets cold items.
    """
    share = min(HELD_OUT, MOST_REPLAYED / likes)
    cutoff, tests_from = np.quantile(np.nan_to_num(times), [1 - share, 1 - share / 2], method="higher").tolist()
    is_older = usable & ~(first_seen >= cutoff)
    lacking = max(2, LEAST_COLD * usable.sum()) - (usable & ~is_older).sum()
    item_split = np.full(len(usable), Split.TRAIN, np.int8)
    item_split[_drawn(is_older, max(0, lacking), seed)] = Split.VALIDATION
    return Holdout("time", item_split, cutoff, seed, tests_from)


def _split(is_test: np.ndarray, is_held: np.ndarray) -> np.ndarray:
    return np.select([is_test, is_held], [np.int8(Split.TEST), np.int8(Split.VALIDATION)], np.int8(Split.TRAIN))


def _are_last(pairs: Pairs, seed: int) -> np.ndarray:
    """Whether each pair is among its user's last. Ties fall at random, and not in order of id."""
    order, offsets = np.lexsort((pairs.draws(seed), np.nan_to_num(pairs.time), pairs.user)), pairs.offsets
    later_pairs = np.empty(len(order), int)
    later_pairs[order] = offsets[pairs.user + 1] - np.arange(len(order)) - 1
    return later_pairs < np.minimum(LAST_PAIRS, HELD_OUT * np.diff(offsets))[pairs.user]


def _drawn(usable: np.ndarray, count: float, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(np.flatnonzero(usable))[: round(count)]


def _halves(items: int, cold: np.ndarray) -> np.ndarray:
    split = np.full(items, Split.TRAIN, np.int8)
    split[cold[::2]], split[cold[1::2]] = Split.VALIDATION, Split.TEST
    return split
