"""Checking a column of ids for what floats and spreadsheets do to them."""

import re

import pandas as pd

from raysys.data.batch import Batch
from raysys.data.cells import NULLS
from raysys.data.columns import LIST_SEPARATOR
from raysys.data.formats import JSON_NUMBER, TYPED_IN

EXACT = {"FLOAT": 2.0**24, "DOUBLE": 2.0**53}  # from there on, a float stands for several whole numbers
LOST = "{role} {{}} is stored as a float and has lost digits; store ids as text or integers"
ROUNDED = r"-?\d([.,]\d+)?[eE]\+\d+|-?\d{16,}[.,]0+"
SPOILED = rf"^#|[.,]0+$|[eE]\+|^(?:{'|'.join(map(re.escape, NULLS))})$"
FORMULA_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"]


def checked_ids(batch: Batch, role: str, kind: str, may_be_empty: bool) -> pd.Series:
    """The ids, with NaN for the empty ones."""
    ids = batch.frame[role]
    if (blank := ids.str.strip() == "").any():
        ids = ids.mask(blank)
    if kind in EXACT:
        batch.refuse(ids.astype(float).abs() >= EXACT[kind], LOST.format(role=role), ids)
    if kind == JSON_NUMBER:
        batch.refuse(ids.str.contains(r"[eE]|\d{16}\."), LOST.format(role=role), ids)
    if kind == "JSON" or kind.endswith("]"):
        batch.refuse(ids.str.contains(LIST_SEPARATOR, regex=False), f"{role} is a list; give each id a row of its own")
    # One quick search spares nearly every table the others.
    if kind == TYPED_IN and ids.str.contains(SPOILED).any():
        batch.refuse(ids.str.fullmatch(ROUNDED), LOST.format(role=role), ids)
        batch.refuse(ids.isin(FORMULA_ERRORS), f"{role} {{}} is a spreadsheet's error", ids)
        ids = _as_whole_numbers(batch, role, ids)
    if not may_be_empty:
        batch.refuse(ids.isna(), f"{role} is empty")
    return ids


def _as_whole_numbers(batch: Batch, role: str, ids: pd.Series) -> pd.Series:
    """Whole numbers with gaps are saved as `17850.0` and `NULL`. Among ids of other kinds, those are ids like any."""
    numbers = ids.mask(ids.isin(NULLS))
    are_whole = numbers.notna().any() and numbers.dropna().str.fullmatch(r"-?\d+([.,]0+)?").all()
    if batch.layout.settled.setdefault(role, are_whole):
        return numbers.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return ids
