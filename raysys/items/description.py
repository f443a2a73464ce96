"""One vector for all that an item's text says: as both encoders read it, and by the common words that it has."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.index.words import search_words

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfTransformer

TERMS = 512
CHARACTERS = 1000
FEATURES_SHARE, MEANING_SHARE, TERMS_SHARE = 0.45, 0.25, 0.3  # of the product of two descriptions


def terms_of(text: str) -> list[str]:
    """Words, and pairs of neighbouring words."""
    words = search_words(text[:CHARACTERS])
    return [*words, *map(" ".join, pairwise(words))]


def count_terms(texts: Sequence[str]) -> sparse.csr_matrix:
    """[texts, hashes of terms]."""
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(analyzer=terms_of, alternate_sign=False, norm=None, dtype=np.float32).transform(texts)


def commonest_terms(texts: Sequence[str]) -> Tensor:
    """The hashes of those that most texts have. An encoder blurs such words, as a platform, a size or a year."""
    counts = count_terms(texts)
    return torch.from_numpy(np.argsort(-counts.getnnz(axis=0), kind="stable")[:TERMS].copy())


class Describer:
    def __init__(self, anchors: Sequence[str], terms: Tensor) -> None:
        """The `anchors`' texts say how rare each of the `terms` is."""
        self.anchors, self.terms = anchors, terms.numpy()

    @cached_property
    def tfidf(self) -> TfidfTransformer:
        from sklearn.feature_extraction.text import TfidfTransformer

        return TfidfTransformer(sublinear_tf=True).fit(count_terms(self.anchors))

    def __call__(self, texts: Sequence[str], features: Tensor, meaning: Tensor) -> Tensor:
        """[texts, width], of length 1 at most. The `features` and the `meaning` are standardised."""
        terms = torch.from_numpy(self.tfidf.transform(count_terms(texts))[:, self.terms].toarray())
        return torch.cat([features * FEATURES_SHARE**0.5, meaning * MEANING_SHARE**0.5, terms * TERMS_SHARE**0.5], 1)
