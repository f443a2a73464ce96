"""The one rule for which instant a number or an argument stands for, in a table, in Python and over HTTP."""

import math
import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from raysys.errors import InputError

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
NUMBER = re.compile(r"\s*[+-]?\d{1,30}(\.\d*)?\s*")
DATE = TypeAdapter(datetime)


def is_number(given: object) -> bool:
    return bool(NUMBER.fullmatch(given)) if isinstance(given, str) else np.dtype(type(given)).kind in "iuf"


def instant_of(given: object) -> float:
    """Seconds since 1970, from a date, ISO 8601 or a number as in a table. Raises ValueError."""
    if not is_number(given):
        moment = DATE.validate_python(given)
        return min(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), LAST)
    number = float(given) if isinstance(given, str) else float(min(max(given, -1e30), 1e30))  # type: ignore[call-overload]
    if math.isnan(number):
        raise ValueError("it is not a number")
    return seconds_of(np.array([number])).item()


def moment_asked(at: object) -> float | None:
    """A verb's argument `at`."""
    try:
        return None if at is None else instant_of(at)
    except ValueError:
        raise InputError(f"at: {at!r} is not a time; give ISO 8601, such as 2024-03-01T12:00:00Z") from None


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
