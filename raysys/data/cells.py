"""Numbers, from the text of a table's cells."""

import numpy as np
import pandas as pd
import pyarrow as pa

from raysys.data.batch import Batch
from raysys.data.numbers import AMBIGUOUS, with_decimal_point

NULLS = ["NULL", "null", "\\N", "NaN", "nan"]  # as databases and data frames write an empty number or time
TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def filled(column: pd.Series) -> pd.Series:
    """The cells that are not empty."""
    cells = column.str.strip()
    return cells[cells.notna() & ~cells.isin(["", *NULLS])]


def floats(cells: pd.Series) -> pd.Series:
    """NaN for what is no number. Arrow parses several times as fast as `pd.to_numeric`."""
    numeric = cells.where(cells.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"))
    return pd.Series(pa.array(numeric).cast(pa.float64()).to_numpy(zero_copy_only=False).copy(), cells.index)


def numbers(batch: Batch, column: str) -> pd.Series:
    """NaN where a cell is empty or is refused. In a column without numbers, true is 1 and false is 0."""
    if column not in batch.frame:
        return pd.Series(np.nan, batch.frame.index)
    cells = filled(batch.frame[column])
    if (has_comma := cells.str.contains(",", regex=False)).any():
        ambiguous = cells.str.fullmatch(AMBIGUOUS)
        batch.refuse(ambiguous, f"{column} {{}} is ambiguous; drop the comma", cells)
        spellings = {cell: with_decimal_point(cell) for cell in cells[has_comma].unique()}
        cells = cells.mask(has_comma, cells.map(spellings))[~ambiguous]
    values = floats(cells)
    if values.isna().all():
        values = cells.str.lower().map(TRUTHS).astype(float)
    batch.refuse(~np.isfinite(values), f"{column} {{}} is not a number", cells)
    return values.where(np.isfinite(values)).reindex(batch.frame.index)
