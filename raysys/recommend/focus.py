"""What a request looks at, as plain values that pass between processes."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from raysys.config.verbs import Likeness

type Purpose = Literal["viewing", "together", "alike", "search"]


class Focus(NamedTuple):
    """With an entry for each list."""

    purpose: Purpose
    ids: Sequence[Sequence[str]]  # of the items on the page or in the basket
    texts: Sequence[str]  # an item's, or a query; or empty

    @classmethod
    def viewing(cls, ids: Sequence[Sequence[str]]) -> Focus | None:
        return cls("viewing", ids, [""] * len(ids)) if any(ids) else None

    @classmethod
    def similar(cls, kind: Likeness, ids: Sequence[str | None], texts: Sequence[str]) -> Focus:
        return cls(kind, [[item] if item else [] for item in ids], texts)

    @classmethod
    def search(cls, queries: Sequence[str]) -> Focus:
        return cls("search", [[]] * len(queries), queries)


def is_personal(focus: Focus | None) -> bool:
    """Whether a list is about its user, and not about another item or a query. Only such a one is reranked."""
    return focus is None or focus.purpose == "viewing"
