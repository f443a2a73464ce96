"""The one rule for which instant a number stands for, in a table and over HTTP."""

import numpy as np
import pandas as pd

LAST = 253402214400.0  # 9999-12-31, which warehouses write for never
FIRST_EXPIRY = 1e9  # a smaller number is likelier a day number, or a 0 for never, than a moment before 2001
UNITS = {1e3: 3e11, 1e6: 3e14, 1e9: 3e17}  # parts of a second, and the number from which they are meant


def seconds_of(numbers: np.ndarray) -> np.ndarray:
    """Seconds since 1970, from that, from milli-, micro- or nanoseconds, or from digits such as 20240301."""
    seconds = numbers.astype(float)
    for parts, smallest in UNITS.items():
        seconds = np.where(numbers >= smallest, numbers / parts, seconds)
    if (eight_digits := (numbers >= 19000101) & (numbers <= 99991231) & (numbers % 1 == 0)).any():
        dates = pd.to_datetime(numbers[eight_digits].astype(int).astype(str), format="%Y%m%d", errors="coerce")
        found = (dates - pd.Timestamp("1970").as_unit("s")).total_seconds()
        seconds[eight_digits] = np.where(dates.isna(), seconds[eight_digits], found)
    return seconds.clip(max=LAST)
