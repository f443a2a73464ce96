"""Ray Data: check the log, remove duplicates, give users their rows, and make one sample for each item."""

import hashlib
import logging
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
from pydantic import TypeAdapter

from raysys.config import Settings
from raysys.data.actions import Action
from raysys.data.columns import ACTION, ITEM, RATING, SPLIT, TEXT, TIME, USER, WEIGHT
from raysys.data.holdout import Holdout, random_holdout, time_holdout
from raysys.data.interactions import Split, distinct_pairs, history_of, surveyed
from raysys.data.items import ItemTexts
from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.data.ratings import Scale
from raysys.data.survey import Survey
from raysys.data.tables import Table
from raysys.errors import InputError
from raysys.store.events import EVENTS_SUFFIX, save_events
from raysys.store.locations import Location, move, remove, write_whole
from raysys.store.rows import load_parquet, part_path, parts_of, save_parquet

PART_BYTES = 16 << 20  # of input, for each partition of the users
MIN_ITEMS = 10
TIME_SAMPLE = 100_000
FILE_ROWS = 1 << 40  # more than any file has
SAMPLE_USERS = 512  # that a thinned sample keeps of an item, on average
GUESTS = "rows of guests"
SURVEY = TypeAdapter(Survey)


@dataclass(frozen=True)
class Log:
    """What the driver knows of the prepared log: totals and per-item figures, but nothing per user."""

    folder: Location
    users: int
    items: ItemTexts  # those of the model
    counts: dict[str, int]
    scale: Scale
    fingerprint: str
    likes: np.ndarray  # [splits, items]
    first_seen: np.ndarray  # [items]
    times: np.ndarray  # a sample
    columns: dict[str, str | None]  # each header's role

    @property
    def min_rating(self) -> float | None:
        return self.scale.like


@contextmanager
def quietly() -> Iterator[None]:
    """Without Ray Data's bars and logs, and with bad input raised as it was raised in the task."""
    context, logger = ray.data.DataContext.get_current(), logging.getLogger("ray.data")
    before = context.enable_progress_bars, logger.level
    context.enable_progress_bars = False
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        cause: BaseException | None = error
        while cause is not None and (not isinstance(cause, InputError) or isinstance(cause, ray.exceptions.RayError)):
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise InputError(str(cause)) if cause else error from None
    finally:
        context.enable_progress_bars = before[0]
        logger.setLevel(before[1])


def prepare(
    tables: Sequence[Table],
    items: ItemTexts,
    settings: Settings,
    folder: Location,
    removed_items: Collection[str] = (),
    erased_users: Collection[str] = (),
) -> Log:
    """Write every user's train and validation pairs to `folder`, in ranges of user rows. Test rows are only counted.

    One of the `removed_items` stays only if the log names it, since its likes still tell of its users' tastes.
    """
    tables, surveys = [table.pinned() for table in tables], folder / "surveys"
    files, catalogue = [file for table in tables for file in table.parts()], pd.Index(items.ids)
    partitions, erased = 1 + sum(table.size() for table in tables) // PART_BYTES, pd.Index(list(erased_users))

    def check(task: dict[str, np.ndarray]) -> Iterator[pa.Table]:
        number, survey = int(task["id"][0]), Survey()
        for rows in surveyed(files[number], settings, survey):
            user, ids = pd.factorize(rows[USER])
            rows["erased"] = ids.isin(erased)[user]
            rows["arrival"] = number * FILE_ROWS + rows.index
            rows[ITEM] = catalogue.get_indexer(rows[ITEM]).astype(np.int32)
            rows[RATING] = rows[RATING].mask(rows[SPLIT] == Split.TEST)
            rows["part"] = ((user_keys(ids) >> 32) * partitions >> 32).astype(np.int32)[user]
            yield pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
        write_whole(surveys / f"{number}.json", SURVEY.dump_json(survey))

    tasks = ray.data.range(len(files), override_num_blocks=len(files))
    checked = tasks.map_batches(check, batch_size=1).materialize()  # type: ignore[arg-type]
    survey = _added_up(surveys, len(files))
    scale = survey.conclude(tables[0].origin, settings, uses_tests=False)
    kept = ~catalogue.isin(list(removed_items))
    if not kept.all():
        kept[_named_items(checked)] = True
        items = ItemTexts(*(list(compress(column, kept)) for column in items))
    row_of = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)

    def write(rows: pa.Table) -> pa.Table:
        frame = rows.to_pandas()
        return _write_partition(frame.assign(**{ITEM: row_of[frame[ITEM]]}), kept.sum(), scale.like, partitions, folder)

    # Each report has figures for every item, so they are added up as they come.
    likes, first_seen = np.zeros(2 * len(items.ids), np.int64), np.full(len(items.ids), np.inf)
    reports = []
    for report in _by(checked, "part", partitions, write).iter_rows():
        likes += np.frombuffer(report["likes"], np.int64)
        first_seen = np.minimum(first_seen, np.frombuffer(report["first_seen"]))
        reports.append({name: report[name] for name in ("part", "users", "counts", "digest", "times")})
    start = 0
    for report in sorted(reports, key=lambda report: report["part"]):
        for suffix in (".parquet", EVENTS_SUFFIX):
            move(folder / f"{report['part']}{suffix}", part_path(folder, range(start, start + report["users"]), suffix))
        start += report["users"]

    counts = {name: sum(int(report["counts"][name]) for report in reports) for name in reports[0]["counts"]}
    if counts["rows read"] == counts["rows with unknown items"]:
        raise InputError(f"{tables[0].origin}: none of its item ids is in the items table")
    counts |= {"rows read": survey.rows, GUESTS: survey.guests}
    content = f"{sum(int(report['digest']) for report in reports) % 2**64}{items}"
    fingerprint = hashlib.sha256(content.encode()).hexdigest()
    times = np.concatenate([np.frombuffer(report["times"]) for report in reports])
    return Log(
        folder, start, items, counts, scale, fingerprint, likes.reshape(2, -1), first_seen, times, survey.columns
    )


def _added_up(folder: Location, files: int) -> Survey:
    """The surveys that the tasks left in the folder, which is then removed."""
    whole = Survey()
    with ThreadPoolExecutor(16) as pool:  # on S3, each is a request
        for text in pool.map(lambda number: (folder / f"{number}.json").read_bytes(), range(files)):
            whole.add(SURVEY.validate_json(text))
    remove(folder)
    return whole


def _named_items(checked: ray.data.Dataset) -> np.ndarray:
    """The catalogue rows that train or validation rows name."""

    def named(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {ITEM: np.unique(rows[ITEM][(rows[ITEM] >= 0) & (rows[SPLIT] != Split.TEST) & ~rows["erased"]])}

    found = checked.select_columns([ITEM, SPLIT, "erased"]).map_batches(named, batch_size=None)  # type: ignore[arg-type]
    return np.concatenate([np.zeros(0, int), *(batch[ITEM] for batch in found.iter_batches(batch_size=None))])


def _by(rows: ray.data.Dataset, key: str, groups: int, function: Any) -> ray.data.Dataset:
    """Call `function` on each group of rows. One group needs no shuffle."""
    if groups == 1:
        return rows.repartition(1).map_batches(function, batch_size=None, batch_format="pyarrow")
    return rows.groupby(key).map_groups(function, batch_format="pyarrow")


def _write_partition(
    rows: pd.DataFrame, items: int, min_rating: float | None, parts: int, folder: Location
) -> pa.Table:
    part, counts = int(rows["part"].iloc[0]), {"rows read": len(rows)}
    # Users become numbers in their final order, since numbers sort and compare far faster than text.
    user, ids = pd.factorize(rows[USER], sort=True)
    keys = user_keys(ids)
    order = np.argsort(keys, kind="stable")
    rows = rows.assign(**{USER: order.argsort()[user]}).sort_values("arrival")

    def leave_out(reason: str, kept: pd.DataFrame) -> pd.DataFrame:
        counts[reason] = len(rows) - len(kept)
        return kept

    rows = leave_out("rows with unknown items", rows[rows[ITEM] >= 0])
    rows = leave_out("rows of erased users", rows[~rows["erased"]])
    rows = leave_out("test rows, set aside", rows[rows[SPLIT] != Split.TEST])
    events = history_of(rows[rows[SPLIT] == Split.TRAIN], min_rating).condensed()
    rows = leave_out(
        "rows of zero weight", rows[(rows[WEIGHT] != 0) | rows[RATING].notna() | (rows[ACTION] == Action.UNCART)]
    )
    rows = leave_out("duplicate pairs", distinct_pairs(rows, min_rating))
    counts["dislikes (hidden, not learned)"] = int((rows[WEIGHT] < 0).sum())
    counts["likes"] = int((rows[WEIGHT] > 0).sum())

    rows = rows.iloc[np.lexsort((rows[ITEM], rows[TIME], rows[USER]))]
    user, kept = pd.factorize(rows[USER].to_numpy())
    columns = (rows[name].to_numpy() for name in (ITEM, WEIGHT, SPLIT, TIME))
    pairs = Pairs(ids[order[kept]], keys[order[kept]], user, *columns)
    save_parquet(pairs.table(), folder / f"{part}.parquet")
    events = events._replace(user=pd.Index(kept).get_indexer(events.user))
    save_events(events.where(events.user >= 0), len(kept), folder / f"{part}{EVENTS_SUFFIX}")

    fitted = pairs.likes(Split.TRAIN)
    first_seen = np.full(items, np.inf)
    np.fmin.at(first_seen, fitted.item, fitted.time)
    likes = [np.bincount(pairs.likes(split).item, minlength=items) for split in (Split.TRAIN, Split.VALIDATION)]
    counts["likes without a time"] = int(np.isnan(fitted.time).sum())
    report = {
        "part": part,
        "users": len(kept),
        "counts": counts,
        "digest": str(
            pd.util.hash_pandas_object(rows.assign(**{USER: pairs.keys[user]}), index=False).to_numpy().sum()
        ),
        "likes": np.concatenate(likes).tobytes(),
        "first_seen": first_seen.tobytes(),
        "times": fitted.time[:: 1 + parts * len(fitted.time) // TIME_SAMPLE].tobytes(),
    }
    return pa.Table.from_pylist([report])


def plan_holdout(log: Log, settings: Settings) -> Holdout:
    """The table's own split if it validates on both cold and warm items; otherwise one made from its train rows."""
    has_text = np.array([bool(text) for text in log.items.texts])
    fitted, validating = log.likes > 0
    usable = has_text & fitted
    if usable.sum() < MIN_ITEMS:
        raise InputError(
            f"too little data to train and validate on: {usable.sum()} items have both text and a like to fit, "
            f"and at least {MIN_ITEMS} must"
        )
    if settings.data.split == "auto" and (has_text & validating & ~fitted).any() and (validating & fitted).any():
        return Holdout("given")
    if settings.data.split != "time":
        return random_holdout(usable, settings.seed)
    if untimed := log.counts["likes without a time"]:
        raise InputError(f"data.split=time needs a timestamp on every row, and {untimed:,} have none")
    holdout = time_holdout(usable, log.first_seen, log.times, settings.seed)
    newest = int((usable & (log.first_seen >= holdout.cutoff)).sum())
    if newest < 2 or usable.sum() - newest < 2:
        raise InputError(
            f"too little data to split by time: {newest} of {usable.sum()} items first appear in the newest fifth of "
            "the log, and each side needs at least 2"
        )
    return holdout


def item_samples(log: Log, holdout: Holdout, thinned: bool = False) -> ray.data.Dataset:
    """One row for each item that has text and fitted likes: `item`, `text`, `users` and their `weights`.

    A `thinned` sample keeps a popular item's users by chance, and weighs them up to match.
    """
    items = log.items
    chance = np.minimum(1, SAMPLE_USERS / log.likes[0].clip(min=1) if thinned else np.ones(len(items.ids)))
    parts, texts = parts_of(log.folder, ".parquet"), pa.array(items.texts, pa.large_string())
    has_text = np.array([bool(text) for text in items.texts])

    def explode(task: dict[str, np.ndarray]) -> pa.Table:
        rows, path = parts[task["id"][0]]
        pairs = holdout.apply(Pairs.from_table(load_parquet(path))).likes(Split.TRAIN)
        pairs = pairs.where(has_text[pairs.item] & (pairs.draws(-1) < chance[pairs.item]))
        weights = (pairs.weight / chance[pairs.item]).astype(np.float32)
        columns = {"item": pairs.item, "user": pairs.user.astype(np.int64) + rows.start, WEIGHT: weights}
        return pa.table({**columns, "bucket": pairs.item.astype(np.int64) * len(parts) // len(texts)})

    def collect(pairs: pa.Table) -> pa.Table:
        pairs = pairs.sort_by([("item", "ascending"), ("user", "ascending")]).combine_chunks()
        item, starts = np.unique(pairs["item"].to_numpy(), return_index=True)
        offsets = pa.array([*starts, len(pairs)], pa.int64())
        users, weights = (pa.LargeListArray.from_arrays(offsets, pairs[name].chunk(0)) for name in ("user", WEIGHT))
        return pa.table({"item": item, TEXT: texts.take(item), "users": users, "weights": weights})

    tasks = ray.data.range(len(parts), override_num_blocks=len(parts))
    samples = _by(tasks.map_batches(explode, batch_size=1), "bucket", len(parts), collect)  # type: ignore[arg-type]
    return (samples.sort("item") if len(parts) > 1 else samples).materialize()
