"""What a row of the interaction log means: a like or not, how strong, when, and in which split."""

from enum import IntEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from raysys.config import TYPE_WEIGHTS, ReadSettings, Settings, TableName
from raysys.data.columns import ITEM, RATING, SPLIT, TIME, TYPE, USER, WEIGHT, plain
from raysys.data.pairs import user_keys
from raysys.data.tables import Batch, Source, Table
from raysys.errors import InputError


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


SPLITS = {
    "train": Split.TRAIN,
    **{f"{kind}{name}": Split.VALIDATION for kind in ("", "warm", "cold") for name in ("val", "valid", "validation")},
    **{f"{kind}test": Split.TEST for kind in ("", "warm", "cold")},
}
JUDGED_USERS = 100_000
SAMPLED = f"Only a random {JUDGED_USERS:,} of the table's users were judged."
# The top of a rating scale, and its lowest like.
SCALES = {1: 1.0, 5: 4.0, 10: 7.0, 100: 70.0}


def interactions_table(source: Source, options: ReadSettings, name: TableName = "interactions") -> Table:
    return Table(source, name, [USER, ITEM], [RATING, WEIGHT, TYPE, TIME, SPLIT], options=options)


def parse(batch: Batch, settings: Settings) -> pd.DataFrame:
    """The rows with numbers for rating, weight, timestamp and split. A negative weight is a dislike."""
    frame = batch.frame
    weight = numbers(batch, WEIGHT).fillna(1.0)
    if TYPE in frame:
        known = TYPE_WEIGHTS | {plain(name): value for name, value in settings.data.types.items()}
        cause = "unknown type {}; give its weight with --set data.types.NAME=1 (0 ignores it, -1 is a dislike)"
        by_type = _look_up(batch, frame[TYPE].dropna(), known, cause).reindex(frame.index, fill_value=1.0)
        weight = (weight * by_type).mask((weight < 0) | (by_type < 0), -1.0)
    split = pd.Series(Split.TRAIN.value, index=frame.index)
    if SPLIT in frame:
        cause = "unknown split {}; use train, warm_val, cold_val, warm_test or cold_test"
        split = _look_up(batch, frame[SPLIT].fillna(""), dict(SPLITS), cause)
    return frame[[USER, ITEM]].assign(
        **{
            RATING: numbers(batch, RATING),
            WEIGHT: weight,
            TIME: times(batch, settings.read),
            SPLIT: split.astype("int8"),
        }
    )


def read_interactions(source: Source, name: TableName, settings: Settings) -> pd.DataFrame:
    """A whole table, parsed, with signed weights. Only a history may be empty."""
    batches = list(interactions_table(source, settings.read, name).batches(may_be_empty=name == "history"))
    nothing = [] if batches else [Batch(pd.DataFrame(columns=[USER, ITEM], dtype="str"), "")]
    rows = pd.concat([parse(batch, settings) for batch in batches + nothing], ignore_index=True)
    weights = signed_weights(rows, lowest_like(rows[RATING].max(), settings.data.min_rating))
    return rows.assign(**{WEIGHT: weights})[weights != 0]


def held_out_likes(source: Source, name: TableName, settings: Settings) -> tuple[pd.DataFrame, bool]:
    """The distinct liked pairs among the test rows, or among all rows of a table with no split.

    Of a table with more than JUDGED_USERS users, only a fair sample of that many is kept; the flag says so.
    """
    rows, highest, has_split, limit = pd.DataFrame(), np.nan, False, np.iinfo(np.uint64).max
    for batch in interactions_table(source, settings.read, name).batches():
        more = parse(batch, settings)
        highest, has_split = np.fmax(highest, more[RATING].max()), has_split or (more[SPLIT] != Split.TRAIN).any()
        more["key"] = user_keys(more[USER])
        rows = pd.concat([rows, more[more["key"] <= limit]], ignore_index=True)
        rows = rows[rows[SPLIT] == Split.TEST] if has_split else rows
        if len(keys := np.unique(rows["key"])) > JUDGED_USERS:
            limit = keys[JUDGED_USERS - 1]
            rows = rows[rows["key"] <= limit]
    liked = signed_weights(rows, lowest_like(highest, settings.data.min_rating)) > 0
    return rows.loc[liked, [USER, ITEM]].drop_duplicates(), limit < np.iinfo(np.uint64).max


def lowest_like(highest: float | None, chosen: float | None) -> float | None:
    """The rating from which a row is a like, given the highest one in the log."""
    if chosen is not None or highest is None or np.isnan(highest):
        return chosen
    like = next((like for top, like in SCALES.items() if highest <= top), np.inf)
    if like > highest:
        raise InputError(
            f"ratings go up to {highest:g}, which is no known scale; set data.min_rating to the lowest like"
        )
    return like


def signed_weights(rows: pd.DataFrame, min_rating: float | None) -> pd.Series:
    """Positive for a like, negative for a dislike, zero for a row that says nothing."""
    return rows[WEIGHT] if min_rating is None else rows[WEIGHT].mask(rows[RATING] < min_rating, -1.0)


def distinct_pairs(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each user and item, at its first time and its greatest weight. A dislike outweighs any like.

    A pair that is in several splits stays in the earliest, so nothing fitted is ever scored.
    """
    pair = [USER, ITEM]
    repeated = rows.duplicated(pair, keep=False)
    if not repeated.any():
        return rows
    twins = rows[repeated]
    twins = twins[twins[SPLIT] == twins.groupby(pair)[SPLIT].transform("min")]
    merged = twins.groupby(pair, as_index=False).agg(
        **{name: (name, "min") for name in rows if name not in (*pair, WEIGHT)},
        low=(WEIGHT, "min"),
        high=(WEIGHT, "max"),
    )
    merged[WEIGHT] = merged["high"].mask(merged["low"] < 0, -1.0)
    return pd.concat([rows[~repeated], merged[list(rows)].astype(rows.dtypes)], ignore_index=True)


def _look_up(batch: Batch, names: pd.Series, known: dict[str, float], cause: str) -> pd.Series:
    codes, distinct = pd.factorize(names)
    values = pd.Series(np.array([known.get(plain(name), np.nan) for name in distinct])[codes], names.index, float)
    batch.refuse(values.isna(), cause, names)
    return values


def _cells(batch: Batch, column: str) -> pd.Series:
    """The column's non-empty cells."""
    cells = batch.frame[column].str.strip()
    return cells[cells.notna() & (cells != "")]


def _floats(cells: pd.Series) -> pd.Series:
    """NaN for what is no number. Arrow parses several times as fast as `pd.to_numeric`."""
    numeric = cells.where(cells.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"))
    return pd.Series(pa.array(numeric).cast(pa.float64()).to_numpy(zero_copy_only=False).copy(), cells.index)


def numbers(batch: Batch, column: str) -> pd.Series:
    if column not in batch.frame:
        return pd.Series(np.nan, batch.frame.index)
    cells = _cells(batch, column)
    batch.refuse(cells.str.fullmatch(r"[1-9]\d{0,2},\d{3}"), f"{column} {{}} is ambiguous; drop the comma", cells)
    values = _floats(cells.str.replace(",", "."))
    batch.refuse(~np.isfinite(values), f"{column} {{}} is not a number", cells)
    return values.reindex(batch.frame.index)


def times(batch: Batch, options: ReadSettings, column: str = TIME) -> pd.Series:
    """Numbers as they are, and dates as seconds since 1970."""
    if column not in batch.frame:
        return pd.Series(np.nan, batch.frame.index)
    cells = _cells(batch, column)
    values = _floats(cells)
    if np.isfinite(values.to_numpy()).all():
        return values.reindex(batch.frame.index)
    dates = cells[values.isna()]
    day_or_month = dates.str.match(r"\d{1,2}[/.-]\d{1,2}[/.-]")
    if options.date_order is None:
        cause = f"{column} {{}} could be day or month first; pass --set read.date_order=dmy or mdy"
        batch.refuse(day_or_month, cause, dates)
    for form, chosen, day_first in (
        ("ISO8601", dates, False),
        ("mixed", dates[day_or_month], options.date_order == "dmy"),
        ("mixed", dates[~day_or_month & ~dates.str.fullmatch(r"[\d,. ]+")], False),
    ):
        left = chosen[values[chosen.index].isna()]
        parsed = pd.to_datetime(left, format=form, dayfirst=day_first, utc=True, errors="coerce")
        values[left.index] = (parsed - pd.Timestamp("1970", tz="UTC")).dt.total_seconds()
    advice = "; ignore the column with --column timestamp=" if column == TIME else ""
    batch.refuse(~np.isfinite(values), f"{column} {{}} is not a time{advice}", cells)
    return values.reindex(batch.frame.index)
