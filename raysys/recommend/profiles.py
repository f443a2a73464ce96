"""What a user's profile says: by the terms that it shares with training's profiles, and by its meaning."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from scipy import sparse
from torch import Tensor

from raysys.encoders.features import Standardiser
from raysys.index.entries import marked

if TYPE_CHECKING:
    from raysys.encoders.encoder import Encoder

MIN_USERS = 5  # also keeps any one person's words out of the model
MAX_TERMS = 20_000


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def terms_of(profile: str) -> set[str]:
    fields = [words(field) for field in re.split("[,;.]", profile)]
    return {term for field in fields for term in (*field, *map(" ".join, pairwise(field)))}


def count_terms(profiles: Iterable[str]) -> Counter[str]:
    return Counter(term for profile in profiles for term in terms_of(profile))


def common_terms(counts: Counter[str]) -> list[str]:
    common = (term for term, users in counts.items() if users >= MIN_USERS)
    return sorted(common, key=lambda term: (-counts[term], term))[:MAX_TERMS]


class ProfileTerms:
    """The words and word pairs that training's profiles had in common, such as `student` or `age 25`."""

    def __init__(self, terms: list[str]) -> None:
        self.terms, self.columns = terms, {term: column for column, term in enumerate(terms)}

    def matrix(self, profiles: list[str]) -> sparse.csr_array:
        """[profiles, terms], with one spare column so that it is never empty."""
        rows = [sorted(self.columns[term] for term in terms_of(text) if term in self.columns) for text in profiles]
        return marked(rows, len(self.terms) + 1)

    def novelty(self, profile: str) -> float:
        """The share of the profile's words that training says nothing about, which only their meaning can place."""
        found = words(profile)
        return sum(word not in self.columns for word in found) / max(1, len(found))


class ProfileEncoder:
    """Puts profiles and items' texts in one space, that of the catalogue's `meaning`."""

    def __init__(self, load: Callable[[], Encoder], standardiser: Standardiser) -> None:
        """The pretrained model is loaded only when there is a text to read."""
        self._load, self.standardiser = load, standardiser

    @cached_property
    def encoder(self) -> Encoder:
        return self._load()

    def meaning_of(self, texts: list[str]) -> Tensor:
        """Unit vectors, and zeros for empty texts. Each distinct text is encoded once."""
        distinct = {text: row for row, text in enumerate(dict.fromkeys(filter(None, texts)), 1)}
        vectors = torch.zeros(1 + len(distinct), len(self.standardiser.centre))
        if distinct:
            vectors[1:] = self.standardiser(self.encoder.encode(list(distinct)).cpu())
        return vectors[[distinct.get(text, 0) for text in texts]]
