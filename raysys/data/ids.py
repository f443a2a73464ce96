"""Checking a column of ids for what floats and spreadsheets do to them."""

import pandas as pd

from raysys.data.batch import Batch
from raysys.data.columns import LIST_SEPARATOR
from raysys.data.formats import JSON_NUMBER, TYPED_IN

EXACT = {"FLOAT": 2.0**24, "DOUBLE": 2.0**53}  # from there on, a float stands for several whole numbers
LOST = "{role} {{}} is stored as a float and has lost digits; store ids as text or integers"
ROUNDED = r"-?\d([.,]\d+)?[eE]\+\d+|-?\d{16,}[.,]0+"
FORMULA_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"]


def checked_ids(batch: Batch, role: str, kind: str, may_be_empty: bool) -> pd.Series:
    """The ids, with NaN for the empty ones."""
    ids = batch.frame[role]
    if (blank := ids.str.strip() == "").any():
        ids = ids.mask(blank)
    if not may_be_empty:
        batch.refuse(ids.isna(), f"{role} is empty")
    if kind in EXACT:
        batch.refuse(ids.astype(float).abs() >= EXACT[kind], LOST.format(role=role), ids)
    if kind == JSON_NUMBER:
        batch.refuse(ids.str.contains(r"[eE]|\d{16}\."), LOST.format(role=role), ids)
    if kind == "JSON" or kind.endswith("]"):
        batch.refuse(ids.str.contains(LIST_SEPARATOR, regex=False), f"{role} is a list; give each id a row of its own")
    if kind != TYPED_IN:
        return ids
    # One quick search spares nearly every table the others.
    if not ids.str.contains(r"^#|[.,]0+$|[eE]\+").any():
        return ids
    batch.refuse(ids.str.fullmatch(ROUNDED), LOST.format(role=role), ids)
    batch.refuse(ids.isin(FORMULA_ERRORS), f"{role} {{}} is a spreadsheet's error", ids)
    return _without_points(batch, role, ids)


def _without_points(batch: Batch, role: str, ids: pd.Series) -> pd.Series:
    """Whole numbers are saved as `17850.0` once their column has a gap. Among ids of other kinds, `7.0` is not `7`."""
    are_whole = batch.layout.settled.setdefault(role, ids.dropna().str.fullmatch(r"-?\d+([.,]0+)?").all())
    return ids.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True) if are_whole else ids
