"""The words and word pairs that training profiles had in common, such as `student` or `age 25`."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy import sparse

MIN_USERS = 5  # also keeps any one person's words out of the model
MAX_ATTRIBUTES = 20_000


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def terms_of(profile: str) -> set[str]:
    fields = [words(field) for field in re.split("[,;.]", profile)]
    return {term for field in fields for term in (*field, *map(" ".join, pairwise(field)))}


def count_attributes(profiles: Iterable[str]) -> Counter[str]:
    return Counter(term for profile in profiles for term in terms_of(profile))


def common_attributes(counts: Counter[str]) -> list[str]:
    common = (term for term, users in counts.items() if users >= MIN_USERS)
    return sorted(common, key=lambda term: (-counts[term], term))[:MAX_ATTRIBUTES]


class Attributes:
    def __init__(self, terms: list[str]) -> None:
        self.terms, self.columns = terms, {term: column for column, term in enumerate(terms)}

    def matrix(self, profiles: list[str]) -> sparse.csr_array:
        """[profiles, terms], with one spare column so that it is never empty."""
        rows = [sorted(self.columns[term] for term in terms_of(text) if term in self.columns) for text in profiles]
        columns = np.array([column for row in rows for column in row], np.int64)
        starts = np.cumsum([0, *map(len, rows)])
        return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(rows), len(self.terms) + 1))

    def novelty(self, profile: str) -> float:
        """The share of the profile's words that training says nothing about, which only their meaning can place."""
        found = words(profile)
        return sum(word not in self.columns for word in found) / max(1, len(found))
