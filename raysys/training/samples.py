"""Choosing which rows a fit holds out, and making one sample for each item from the others."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import ray
from scipy.optimize import brentq

from raysys.config import Settings
from raysys.data.columns import TEXT, WEIGHT
from raysys.data.holdout import Holdout, order_holdout, random_holdout, time_holdout
from raysys.data.instants import FIRST_TIME
from raysys.data.interactions import Split
from raysys.data.keys import mix
from raysys.errors import InputError
from raysys.platform.rows import range_files
from raysys.training.pairs import read_pairs
from raysys.training.prepare import IN_ORDER, UNTIMED, Log
from raysys.training.ray_data import by_group, for_each

MIN_ITEMS = 10
ORDERED = 0.1  # of the likes: so many that follow another make a log one with an order
SAMPLE_USERS = 512  # that a thinned sample keeps of an item, on average
MOST_SAMPLES = 1 << 17  # of a compact catalogue


def plan_holdout(log: Log, settings: Settings) -> Holdout:
    """The table's own split if it validates on both cold and warm items; otherwise one made from its train rows."""
    has_text = log.items.has_text()
    fitted, validating = log.likes > 0
    usable = has_text & fitted
    if usable.sum() < MIN_ITEMS:
        raise InputError(
            f"too little data to train and validate on: {usable.sum()} items have both text and a like to fit, "
            f"and at least {MIN_ITEMS} must"
        )
    if settings.data.split == "auto" and (has_text & validating & ~fitted).any() and (validating & fitted).any():
        return Holdout("given")
    if settings.data.split == "random":
        return random_holdout(usable, settings.seed)
    likes = int(log.likes[0].sum())
    by_time = time_holdout(usable, log.first_seen, log.times, likes, settings.seed)
    earlier = usable & (log.first_seen < by_time.cutoff) & (by_time.item_split == Split.TRAIN)
    if FIRST_TIME <= by_time.cutoff < by_time.tests_from and 2 * log.counts[UNTIMED] < likes and earlier.sum() >= 2:
        return by_time
    if log.counts[IN_ORDER] >= ORDERED * likes:
        return order_holdout(usable, settings.seed)
    if settings.data.split == "time":
        raise InputError(
            "data.split=time needs a timestamp on most rows, and several different ones in the newest fifth; "
            f"{log.counts[UNTIMED]:,} of the {likes:,} likes have none"
        )
    return random_holdout(usable, settings.seed)


def item_samples(log: Log, holdout: Holdout, thinned: bool = False, most: int | None = None) -> ray.data.Dataset:
    """One row for each item that has text and fitted likes: `item`, `text`, `users`, their `weights`, and `kept`.

    A `thinned` sample keeps a popular item's users by that chance, and weighs them up to match. For about `most` rows,
    an item with few fitted likes gets one by a chance in proportion to them.
    """
    items = log.items
    chance = np.minimum(1, SAMPLE_USERS / log.likes[0].clip(min=1) if thinned else np.ones(len(items.ids)))
    files, texts = range_files(log.folder, ".parquet"), pa.array(items.texts, pa.large_string())
    folder, has_text, enough = log.folder, items.has_text(), _likes_for_a_sample(log.likes[0], most)

    def explode(number: int) -> Iterator[pa.Table]:
        rows, _ = files[number]
        pairs = read_pairs(folder, rows, holdout).likes(Split.TRAIN)
        pairs = pairs.where(has_text[pairs.item] & (pairs.draws(-1) < chance[pairs.item]))
        weights = (pairs.weight / chance[pairs.item]).astype(np.float32)
        columns = {"item": pairs.item, "user": pairs.user.astype(np.int64) + rows.start, WEIGHT: weights}
        yield pa.table({**columns, "bucket": pairs.item.astype(np.int64) * len(files) // len(texts)})

    def collect(pairs: pa.Table) -> pa.Table:
        pairs = pairs.sort_by([("item", "ascending"), ("user", "ascending")]).combine_chunks()
        item, starts = np.unique(pairs["item"].to_numpy(), return_index=True)
        offsets = pa.array([*starts, len(pairs)], pa.int64())
        users, weights = (pa.LargeListArray.from_arrays(offsets, pairs[name].chunk(0)) for name in ("user", WEIGHT))
        kept = chance[item].astype(np.float32)
        table = pa.table({"item": item, TEXT: texts.take(item), "users": users, "weights": weights, "kept": kept})
        return table.filter(mix(item) / 2.0**64 * enough < np.diff(offsets) / kept)

    samples = by_group(for_each(len(files), explode), "bucket", len(files), collect)
    return (samples.sort("item") if len(files) > 1 else samples).materialize()


def _likes_for_a_sample(likes: np.ndarray, most: int | None) -> float:
    """From which an item is sure of one."""
    if most is None or np.count_nonzero(likes) <= most:
        return 0.0
    return brentq(lambda enough: np.minimum(1, likes / enough).sum() - most, 1, likes.sum())
