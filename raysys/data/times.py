"""Times, from the text of a table's cells. Where a cell has two readings, its column or a setting must tell which."""

import re
from collections.abc import Callable
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd

from raysys.config import ReadSettings
from raysys.data.batch import Batch
from raysys.data.cells import filled, floats, numbers
from raysys.data.columns import EXPIRES, PUBLISHED, TIME, plain
from raysys.data.instants import DAY, FIRST_EXPIRY, FIRST_TIME, LAST, dates_in_digits, seconds_of, seconds_of_days
from raysys.data.roles import POSITION

DAY_NUMBERS = (20_000, 80_000)  # 1954 to 2119
LAST_EVENT = 7258118400  # the year 2200; a later one is a number in some other unit
DAY_OR_MONTH = r"(\d{1,2})[/.-] ?(\d{1,2})[/.-] ?"
# pandas takes what a text lacks of its date from today's, or from the year 1.
WHOLE_DATE = r"\d{4}[/.-] ?\d|[/.-]\d{4}|\d\W*[^\W\d_]{3,}\W*\d|[^\W\d_]{3,}\W*\d+(st|nd|rd|th)?[ ,/-]+\d"
FIRST_YEAR = 1000
IGNORE = f"ignore the column with --column {TIME}="


def times(batch: Batch, options: ReadSettings, column: str = TIME) -> pd.Series:
    """When events happened, in seconds since 1970. Positions and small numbers are an order, and stay as they are."""
    if column in batch.frame and batch.frame[column].dtype == float:
        return batch.frame[column].clip(upper=LAST)
    if column not in batch.frame or plain(batch.layout.header_of(column)) == POSITION:
        return numbers(batch, column)
    cells = filled(batch.frame[column])
    given = floats(cells)
    seconds = _event_numbers(batch, column, cells, given, options)
    if (are_texts := given.isna()).any():
        seconds[are_texts] = _dates(batch, column, TIME, cells[are_texts], options)
    return seconds.reindex(batch.frame.index)


def expiries(batch: Batch, options: ReadSettings) -> pd.Series:
    return _item_dates(batch, EXPIRES, options, FIRST_EXPIRY, "leave it empty for never")


def publications(batch: Batch, options: ReadSettings) -> pd.Series:
    return _item_dates(batch, PUBLISHED, options, FIRST_TIME, f"ignore the column with --column {PUBLISHED}=")


def _item_dates(batch: Batch, role: str, options: ReadSettings, smallest_number: float, advice: str) -> pd.Series:
    """Seconds since 1970, or NaN where the table gives none."""
    if role not in batch.frame:
        return pd.Series(np.nan, batch.frame.index)
    if batch.frame[role].dtype == float:
        return batch.frame[role].clip(upper=LAST)
    cells = filled(batch.frame[role])
    given = floats(cells)
    seconds = pd.Series(seconds_of(given.to_numpy()), cells.index)
    if options.day_numbers:
        seconds = seconds.mask(given.between(DAY_NUMBERS[0], 3e6), seconds_of_days(given.to_numpy()))
    cause = (
        f"{role} {{}} is neither a date nor seconds since 1970; {advice}, "
        "or pass --set read.day_numbers=true if it is a spreadsheet's day number"
    )
    batch.refuse(seconds < smallest_number, cause, cells)
    if (are_texts := given.isna()).any():
        seconds[are_texts] = _dates(batch, role, role, cells[are_texts], options)
    return seconds.clip(upper=LAST).reindex(batch.frame.index)


def _event_numbers(batch: Batch, column: str, cells: pd.Series, given: pd.Series, options: ReadSettings) -> pd.Series:
    seconds = pd.Series(seconds_of(given.to_numpy()), cells.index)
    unlikely = (seconds > LAST_EVENT) | np.isinf(given)
    could_be_days = given.between(*DAY_NUMBERS)
    if (small := (given > 0) & (given < FIRST_TIME) & ~could_be_days).any():
        # A running number passes through some that look like dates, while most of a column of dates do.
        undated = small & np.isnan(dates_in_digits(given.to_numpy()))
        if batch.layout.settled.setdefault(f"{column} counts", 2 * undated.sum() > small.sum()):
            seconds, unlikely = seconds.mask(small, given), unlikely & ~small
        else:
            unlikely |= undated
    batch.refuse(unlikely, f"{TIME} {{}} is not a time; {IGNORE}", cells)
    if options.day_numbers:
        return seconds.mask(could_be_days, seconds_of_days(given.to_numpy()))
    if options.day_numbers is None and could_be_days.any() and not _shown_by(batch, column, _counts):
        cause = (
            f"{TIME} {{}} could be a spreadsheet's day number; pass --set read.day_numbers=true, or false for an order"
        )
        batch.refuse(could_be_days, cause, cells)
    return seconds


def _dates(batch: Batch, column: str, role: str, cells: pd.Series, options: ReadSettings) -> pd.Series:
    # Only what starts with a digit, since pandas would read `now`.
    seconds = _parsed(cells.where(cells.str.match(r"\d{4}")), "ISO8601")
    left = cells[seconds.isna()]
    day_or_month = left.str.match(DAY_OR_MONTH)
    order = options.date_order or (_shown_by(batch, column, _date_order) if day_or_month.any() else None)
    if order is None:
        cause = f"{role} {{}} could be day or month first; pass --set read.date_order=dmy or mdy"
        batch.refuse(day_or_month, cause, left)
        left = left[~day_or_month]
    codes, distinct = pd.factorize(left)
    seconds[left.index] = _written_dates(pd.Series(distinct), order).to_numpy()[codes]
    advice = "" if role == EXPIRES else f"; ignore the column with --column {role}="
    batch.refuse(seconds[left.index].isna(), f"{role} {{}} is not a time{advice}", left)
    return seconds


def _written_dates(texts: pd.Series, order: str | None) -> pd.Series:
    """Those of any form. One that contradicts the order of day and month is none."""
    month = texts.str.extract(f"^{DAY_OR_MONTH}")[1 if order == "dmy" else 0].astype(float)
    texts = texts.str.replace(r"(GMT|UTC)(?=[+-]\d)", "", regex=True)  # pandas would take GMT+2 for two hours behind
    is_whole = texts.map(lambda text: re.search(WHOLE_DATE, text) is not None).astype(bool)
    seconds = _parsed(texts.where(is_whole & month.isna()), "mixed")
    seconds = seconds.fillna(_parsed(texts.where(month <= 12), "mixed", day_first=order == "dmy"))
    return seconds.where(seconds > (FIRST_YEAR - 1970) * 365 * DAY)


def _parsed(texts: pd.Series, form: str, day_first: bool = False) -> pd.Series:
    parsed = pd.to_datetime(texts, format=form, dayfirst=day_first, utc=True, errors="coerce")
    return (parsed - pd.Timestamp("1970", tz="UTC").as_unit("s")).dt.total_seconds()


def _shown_by[T](batch: Batch, column: str, sign: Callable[[pd.Series], T | None]) -> T | None:
    """The first thing that `sign` finds in the column: in this batch, or else anywhere in its file."""
    key = f"{column} {sign.__name__}"
    if key not in batch.layout.settled:
        frames = chain([batch.frame], batch.layout.again())
        batch.layout.settled[key] = next(filter(None, (sign(filled(frame[column])) for frame in frames)), None)
    return batch.layout.settled[key]


def _counts(cells: pd.Series) -> bool:
    """Whether some small numbers can be neither days nor dates."""
    given = floats(cells)
    small = given[(given > 0) & (given < FIRST_TIME) & ~given.between(*DAY_NUMBERS)]
    return bool(np.isnan(dates_in_digits(small.to_numpy())).any())


def _date_order(cells: pd.Series) -> Literal["dmy", "mdy"] | None:
    """A number above 12 is a day. With a year of two digits, it could be the year too."""
    numbers = cells.drop_duplicates().str.extract(rf"^{DAY_OR_MONTH}\d{{4}}").astype(float)
    day_first, month_first = (numbers > 12).sum()
    return "dmy" if day_first > month_first else "mdy" if month_first else None
