"""`where` filters on item attributes, written as text or as a JSON object."""

import json
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from raysys.data.columns import plain, value_text
from raysys.data.numbers import with_decimal_point
from raysys.errors import InputError

type Where = str | Mapping[str, Any]

MAX_CONDITIONS = 32
MAX_CHARACTERS = 2000
ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}
TESTS = ("eq", "in", "ne", *ORDERS)
SIGNS = {"==": "eq", "!=": "ne", "<=": "lte", ">=": "gte", "=": "eq", "<": "lt", ">": "gt"}
QUOTED = r""""[^"]*"|'[^']*'"""
VALUE = rf"""(?:{QUOTED}|[^,|"'=<>\s][^,|=<>]*?)"""
# A value may itself have an "and": only the last one before a sign joins two clauses.
END = r"\s*+$|\s*+,|\s++and\s(?=(?:(?!\sand\s)[^=<>,])*+[=<>])"
CLAUSE = re.compile(rf"\s*([^=!<>,]++)({'|'.join(SIGNS)})\s*({VALUE}(?:\|{VALUE})*)(?:{END})", re.IGNORECASE)


class Condition(NamedTuple):
    """A number bounds only numbers. Any other bound, such as an ISO date, is compared as text."""

    name: str
    test: str  # eq or ne, with any of `values`; or one of ORDERS, with the only one
    values: tuple[str, ...]

    @property
    def bounds_numbers(self) -> bool:
        return self.test in ORDERS and number_in(self.values[0]) is not None

    def cannot_read(self, value: str) -> bool:
        """Whether this is a numeric bound, and `value` has digits but is no plain number."""
        return self.bounds_numbers and number_in(value) is None and any(map(str.isdigit, value))


class ItemFilter(NamedTuple):
    """The items that a request admits. Ids that are not in the catalogue admit nothing."""

    among: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    where: Sequence[Condition] = ()


def number_in(text: str) -> float | None:
    try:
        return float(with_decimal_point(text))
    except ValueError:
        return None


def parse_where(where: Where | None) -> list[Condition]:
    """From `region=EU|UK, price<50`, or from `{"region": ["EU", "UK"], "price": {"lt": 50}}`. All must hold."""
    if isinstance(where, str) and where.lstrip().startswith("{"):
        try:
            where = json.loads(where)
        except (ValueError, RecursionError) as error:
            raise InputError(f"where: not valid JSON: {error}") from None
    if isinstance(where, str):
        conditions = _from_text(where.strip())
    else:
        conditions = [
            _condition(name, test, value)
            for name, wanted in (where or {}).items()
            for test, value in (wanted if isinstance(wanted, Mapping) else {"eq": wanted}).items()
        ]
    if len(conditions) > MAX_CONDITIONS:
        raise InputError(f"where: more than {MAX_CONDITIONS} conditions")
    return conditions


def _from_text(text: str) -> list[Condition]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"where: longer than {MAX_CHARACTERS} characters; write it as a JSON object")
    conditions, start = [], 0
    while start < len(text):
        if not (clause := CLAUSE.match(text, start)):
            raise InputError(f"where: cannot read {text[start:][:60]!r}; write it like region=EU|UK, price<50")
        values = [it[1:-1] if re.fullmatch(QUOTED, it) else it for it in re.findall(f"{QUOTED}|[^|]+", clause[3])]
        conditions.append(_condition(clause[1], SIGNS[clause[2]], values))
        start = clause.end()
    return conditions


def _condition(name: str, test: str, wanted: object) -> Condition:
    values = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    if test not in TESTS:
        raise InputError(f"where.{name}: unknown test {test[:40]!r}; use {', '.join(TESTS)}")
    if not all(isinstance(value, str | int | float) for value in values) or (test in ORDERS and len(values) != 1):
        raise InputError(
            f"where.{name}: {test} needs a text, number or boolean{'' if test in ORDERS else ', or a list'}"
        )
    return Condition(plain(name), "eq" if test == "in" else test, tuple(map(value_text, values)))
