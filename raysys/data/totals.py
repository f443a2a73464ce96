"""The rows that people and reports add below a table."""

import re

import pandas as pd

from raysys.config import ReadSettings
from raysys.data.batch import Batch

FOOT_ROWS = 4
NAMES = r"totals?|totale|totaal|sum|summe|gesamt(summe|ergebnis)?|somme|suma|average|count|итого|合计|合計|总计|総計"
COUNTED = r"général|general|rows|records|items|products|users|customers|orders|sales|ratings"
LABEL = re.compile(
    rf"(?i)\W*((grand|sub)\W?)?({NAMES})( ({COUNTED}))?(\s*[:(=].*|\W*)|\W*\d[\d,]* (rows?|records?)\b.*"
)
WORDS_ONLY = re.compile(r"\D*[^\W\d_]{2}\D*")


def without_totals(last: Batch, labels: pd.Series, options: ReadSettings) -> Batch:
    """A file's last batch without its totals. `labels` holds each row's first filled cell.

    A user or an item may be called `total`, so such a row is dropped only on request.
    """
    if options.totals == "keep":
        return last
    found = [row for row in labels.index[-FOOT_ROWS:] if _is_total(last, labels, row)]
    is_total = pd.Series(labels.index.isin(found), labels.index)
    if options.totals is None:
        cause = "the row {} looks like a total; delete it, or pass --set read.totals=skip (or keep, if it is data)"
        last.refuse(is_total, cause, labels)
    return last.where(~is_total) if found else last


def _is_total(batch: Batch, labels: pd.Series, row: int) -> bool:
    """It has a total's label, as no row above the foot does, and no other words."""
    label = labels[row].strip()
    if not LABEL.fullmatch(label) or (labels.iloc[:-FOOT_ROWS] == labels[row]).any():
        return False
    own = batch.frame.loc[row].drop(list(batch.layout.from_folders))
    return not any(isinstance(cell, str) and cell.strip() != label and WORDS_ONLY.fullmatch(cell) for cell in own)
