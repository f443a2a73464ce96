"""TF-IDF without a vocabulary. Only the anchors set its statistics, so one new text never moves another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

CHARACTERS = 1000  # of a text, that are read


class TfIdf:
    def __init__(self, **analysis: Any) -> None:
        """`analysis` are the arguments of `HashingVectorizer` that say what a term is."""
        from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

        self.hasher = HashingVectorizer(**analysis, alternate_sign=False, norm=None, dtype=np.float32)
        self.weigher = TfidfTransformer(sublinear_tf=True)

    def fit(self, anchors: Sequence[str]) -> sparse.csr_matrix:
        """Set the statistics, and give the anchors' own rows."""
        return self.weigher.fit_transform(self._counts(anchors))

    def __call__(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """[texts, hashes of terms], in rows of length 1."""
        return self.weigher.transform(self._counts(texts))

    def _counts(self, texts: Sequence[str]) -> sparse.csr_matrix:
        return self.hasher.transform([text[:CHARACTERS] for text in texts])
