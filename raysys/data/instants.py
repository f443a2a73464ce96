"""The one rule for which instant a number stands for, in a table and over HTTP."""

import numpy as np
import pandas as pd

LAST = 253402214400.0  # 9999-12-31, which warehouses write for never
FIRST_EXPIRY = 1e9  # a smaller number is likelier a day number, or a 0 for never, than a moment before 2001
FIRST_TIME = 1e8  # a smaller number is an order or a day number, and no moment before 1973
UNITS = {1e3: 3e11, 1e6: 3e14, 1e9: 3e17}  # parts of a second, and the number from which they are meant
# Dates in digits. As counts since 1970, these numbers would be in that year, or centuries ahead.
DIGITS = {
    "%Y%m%d": (19000101, 99991231),
    "%Y%m%d%H%M": (190001010000, 219912312359),
    "%Y%m%d%H%M%S": (19000101000000, 99991231235959),
}
DAY = 86400
DAY_OF_1970 = 25569  # as spreadsheets count days


def seconds_of(numbers: np.ndarray) -> np.ndarray:
    """Seconds since 1970, from that, from milli-, micro- or nanoseconds, or from digits such as 20240301."""
    seconds = numbers.astype(float)
    for per_second, smallest in UNITS.items():
        seconds = np.where(numbers >= smallest, numbers / per_second, seconds)
    dates = dates_in_digits(numbers)
    return np.where(np.isnan(dates), seconds, dates).clip(max=LAST)


def dates_in_digits(numbers: np.ndarray) -> np.ndarray:
    """Seconds since 1970 for numbers such as 20240301 and 20240301120000, and NaN for the others."""
    seconds = np.full(numbers.shape, np.nan)
    for form, (first, last) in DIGITS.items():
        if (fits := (numbers >= first) & (numbers <= last)).any():
            fits[fits] = numbers[fits] % 1 == 0
            codes, distinct = pd.factorize(numbers[fits].astype(np.int64))
            dates = pd.to_datetime(distinct.astype(str), format=form, errors="coerce")
            seconds[fits] = (dates - pd.Timestamp("1970").as_unit("s")).total_seconds().to_numpy()[codes]
    return seconds


def seconds_of_days(days: np.ndarray) -> np.ndarray:
    """From a spreadsheet's day numbers, which are exact to the millisecond."""
    return ((days - DAY_OF_1970) * DAY).round(3)
