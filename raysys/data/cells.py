"""Numbers and times, from the text of a table's cells."""

import numpy as np
import pandas as pd
import pyarrow as pa

from raysys.config import ReadSettings
from raysys.data.columns import EXPIRES, TIME
from raysys.data.instants import FIRST_EXPIRY, LAST, seconds_of
from raysys.data.tables import Batch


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
    """Seconds since 1970."""
    if column not in batch.frame:
        return pd.Series(np.nan, batch.frame.index)
    cells = _cells(batch, column)
    values = _floats(cells)
    values[np.isfinite(values)] = seconds_of(values[np.isfinite(values)].to_numpy())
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


def expiries(batch: Batch, options: ReadSettings) -> pd.Series:
    """Seconds since 1970, or NaN where the table gives none."""
    if EXPIRES in batch.frame:
        cells = _cells(batch, EXPIRES)
        unlikely = pd.Series(seconds_of(_floats(cells).to_numpy()) < FIRST_EXPIRY, cells.index)
        batch.refuse(
            unlikely, f"{EXPIRES} {{}} is neither a date nor seconds since 1970; leave it empty for never", cells
        )
    return times(batch, options, EXPIRES).clip(upper=LAST)
