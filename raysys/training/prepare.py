"""Ray Data: check the log, remove duplicates, and give users their rows."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
from pydantic import TypeAdapter

from raysys.config import Settings
from raysys.data.actions import Action
from raysys.data.columns import ACTION, ITEM, RATING, SPLIT, TIME, USER, WEIGHT
from raysys.data.instants import FIRST_TIME
from raysys.data.interactions import Split, distinct_pairs, history_of, surveyed
from raysys.data.items import ItemTexts
from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.data.ratings import Scale
from raysys.data.survey import Survey
from raysys.data.tables import Table
from raysys.errors import InputError
from raysys.platform.locations import Location, move, remove, write_whole
from raysys.platform.parquet import save_parquet
from raysys.platform.rows import range_file
from raysys.training.crawlers import CRAWLERS, without_crawlers_likes
from raysys.training.ray_data import by_group, for_each
from raysys.users.events import EVENTS_SUFFIX, save_events

PART_BYTES = 16 << 20  # of input, for each partition of the users
TIME_SAMPLE = 100_000
FILE_ROWS = 1 << 40  # more than any file has
GUESTS = "rows of guests"
UNTIMED, IN_ORDER = "likes without a time", "likes that follow another of their user"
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

    @classmethod
    def absent(cls, items: ItemTexts, folder: Location) -> Log:
        count, fingerprint = len(items.ids), hashlib.sha256(str(items).encode()).hexdigest()
        likes, first_seen = np.zeros((2, count), np.int64), np.full(count, np.inf)
        return cls(folder, 0, items, {}, Scale(), fingerprint, likes, first_seen, np.zeros(0), {})

    @property
    def min_rating(self) -> float | None:
        return self.scale.like


class Totals(NamedTuple):
    """Of all partitions of the users."""

    users: int
    counts: dict[str, int]
    digest: int
    likes: np.ndarray  # [splits, items]
    first_seen: np.ndarray
    times: np.ndarray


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
    tables = [table.listed() for table in tables]
    partitions = 1 + sum(table.size() for table in tables) // PART_BYTES
    checked, survey = _check(tables, pd.Index(items.ids), erased_users, partitions, settings, folder / "surveys")
    scale = survey.conclude(tables[0].origin, settings, uses_tests=False)

    kept = ~pd.Index(items.ids).isin(list(removed_items))
    if not kept.all():
        kept[_named_items(checked)] = True
        items = ItemTexts(*(list(compress(column, kept)) for column in items))
    totals = _write_partitions(checked, kept, scale.like, partitions, folder)
    if totals.counts["rows read"] == totals.counts["rows with unknown items"]:
        raise InputError(f"{tables[0].origin}: none of its item ids is in the items table")

    return Log(
        folder=folder,
        users=totals.users,
        items=items,
        counts=totals.counts | {"rows read": survey.rows, GUESTS: survey.guests},
        scale=scale,
        fingerprint=hashlib.sha256(f"{totals.digest}{items}".encode()).hexdigest(),
        likes=totals.likes,
        first_seen=totals.first_seen,
        times=totals.times,
        columns=survey.columns,
    )


def _check(
    tables: Sequence[Table],
    item_ids: pd.Index,
    erased_users: Collection[str],
    partitions: int,
    settings: Settings,
    surveys: Location,
) -> tuple[ray.data.Dataset, Survey]:
    """The parsed rows of every file, each with its item's row and its user's partition."""
    files, erased = [file for table in tables for file in table.by_file()], pd.Index(list(erased_users))

    def check(number: int) -> Iterator[pa.Table]:
        survey = Survey()
        for rows in surveyed(files[number], settings, survey):
            user, ids = pd.factorize(rows[USER])
            rows["erased"] = ids.isin(erased)[user]
            rows["arrival"] = number * FILE_ROWS + rows.index
            rows[ITEM] = item_ids.get_indexer(rows[ITEM]).astype(np.int32)
            rows[RATING] = rows[RATING].mask(rows[SPLIT] == Split.TEST)
            rows["part"] = ((user_keys(ids) >> 32) * partitions >> 32).astype(np.int32)[user]
            yield pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
        write_whole(surveys / f"{number}.json", SURVEY.dump_json(survey))

    checked = for_each(len(files), check).materialize()
    return checked, _added_up(surveys, len(files))


def _write_partitions(
    checked: ray.data.Dataset, kept: np.ndarray, min_rating: float | None, partitions: int, folder: Location
) -> Totals:
    """`kept` [items] are those that get a row in the model."""
    items = int(kept.sum())
    row_of = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)

    def write(rows: pa.Table) -> pa.Table:
        frame = rows.to_pandas()
        return _write_partition(frame.assign(**{ITEM: row_of[frame[ITEM]]}), items, min_rating, partitions, folder)

    # Each report has figures for every item, so they are added up as they come.
    likes, first_seen, reports = np.zeros(2 * items, np.int64), np.full(items, np.inf), []
    for report in by_group(checked, "part", partitions, write).iter_rows():
        likes += np.frombuffer(report["likes"], np.int64)
        first_seen = np.minimum(first_seen, np.frombuffer(report["first_seen"]))
        reports.append({name: report[name] for name in ("part", "users", "counts", "digest", "times")})
    return Totals(
        users=_name_by_rows(reports, folder),
        counts={name: sum(int(report["counts"][name]) for report in reports) for name in reports[0]["counts"]},
        digest=sum(int(report["digest"]) for report in reports) % 2**64,
        likes=likes.reshape(2, -1),
        first_seen=first_seen,
        times=np.concatenate([np.frombuffer(report["times"]) for report in reports]),
    )


def _name_by_rows(reports: list[dict[str, Any]], folder: Location) -> int:
    """Rename each partition's files for the rows that its users get, and return the number of users."""
    start = 0
    for report in sorted(reports, key=lambda report: report["part"]):
        rows = range(start, start + report["users"])
        for suffix in (".parquet", EVENTS_SUFFIX):
            move(folder / f"{report['part']}{suffix}", range_file(folder, rows, suffix))
        start = rows.stop
    return start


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


def _write_partition(
    rows: pd.DataFrame, items: int, min_rating: float | None, partitions: int, folder: Location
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
    rows, counts[CRAWLERS] = without_crawlers_likes(rows, items, min_rating)
    events = history_of(rows[rows[SPLIT] == Split.TRAIN], min_rating)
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
    np.minimum.at(first_seen, fitted.item, np.nan_to_num(fitted.time))
    likes = [np.bincount(pairs.likes(split).item, minlength=items) for split in (Split.TRAIN, Split.VALIDATION)]
    counts[UNTIMED] = int((~(fitted.time >= FIRST_TIME)).sum())
    counts[IN_ORDER] = int(((np.diff(fitted.user) == 0) & (np.diff(fitted.time) > 0)).sum())
    report = {
        "part": part,
        "users": len(kept),
        "counts": counts,
        "digest": str(
            pd.util.hash_pandas_object(rows.assign(**{USER: pairs.keys[user]}), index=False).to_numpy().sum()
        ),
        "likes": np.concatenate(likes).tobytes(),
        "first_seen": first_seen.tobytes(),
        "times": fitted.time[:: 1 + partitions * len(fitted.time) // TIME_SAMPLE].tobytes(),
    }
    return pa.Table.from_pylist([report])
