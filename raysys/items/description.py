"""One vector for all that an item's text says: as both encoders read it, and by the common words that it has."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.index.words import search_words
from raysys.items.tfidf import TfIdf

TERMS = 512
FEATURES_SHARE, MEANING_SHARE, TERMS_SHARE = 0.45, 0.25, 0.3  # of the product of two descriptions


class Read(NamedTuple):
    """Texts, and their standardised features under the items' encoder and under that of profiles."""

    texts: Sequence[str]
    features: Tensor
    meaning: Tensor

    def take(self, rows: Tensor) -> Read:
        return Read([self.texts[row] for row in rows.tolist()], self.features[rows].float(), self.meaning[rows].float())


def terms_of(text: str) -> list[str]:
    """Words, and pairs of neighbouring words."""
    words = search_words(text)
    return [*words, *map(" ".join, pairwise(words))]


class Describer:
    def __init__(self, anchors: Sequence[str], terms: Tensor | None = None) -> None:
        """The `terms` are hashes, by default of those that most `anchors` have.

        An encoder blurs such words, as a platform, a size or a year.
        """
        self.tfidf = TfIdf(analyzer=terms_of)
        weighed = self.tfidf.fit(anchors)
        self.terms = _commonest_terms(weighed) if terms is None else terms

    def __call__(self, items: Read) -> Tensor:
        """[items, width], of length 1 at most."""
        terms = torch.from_numpy(self.tfidf(items.texts)[:, self.terms.numpy()].toarray())
        parts = items.features * FEATURES_SHARE**0.5, items.meaning * MEANING_SHARE**0.5, terms * TERMS_SHARE**0.5
        return torch.cat(parts, 1)


def _commonest_terms(weighed: sparse.csr_matrix) -> Tensor:
    return torch.from_numpy(np.argsort(-weighed.getnnz(axis=0), kind="stable")[:TERMS].copy())
