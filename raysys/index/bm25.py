"""Finding texts by their words."""

import numpy as np
from scipy import sparse

from raysys.index.words import search_words

K1, B = 1.2, 0.75


class Bm25:
    def __init__(self, texts: list[str]) -> None:
        """`texts` set the statistics for good, so that a later item changes no other item's score."""
        from sklearn.feature_extraction.text import HashingVectorizer

        self.words = HashingVectorizer(analyzer=search_words, alternate_sign=False, norm=None, dtype=np.float32)
        counts = self.words.transform(texts)
        documents = np.bincount(counts.indices, minlength=counts.shape[1])
        self.rarity = np.log1p((len(texts) - documents + 0.5) / (documents + 0.5)).astype(np.float32)
        self.length = max(counts.sum() / len(texts), 1e-9)

    def index(self, texts: list[str]) -> sparse.csr_array:
        """Weights [words, texts]."""
        counts = self.words.transform([*texts, ""])[:-1]
        relative_lengths = np.asarray(counts.sum(1))[:, 0] / self.length
        damping = np.repeat(K1 * (1 - B + B * relative_lengths), np.diff(counts.indptr))
        weights = self.rarity[counts.indices] * counts.data * (K1 + 1) / (counts.data + damping)
        counts.data = weights.astype(np.float32)
        return sparse.csr_array(counts.T)

    def queries(self, texts: list[str]) -> sparse.csr_array:
        """[texts, words], whose product with an `index` gives the scores."""
        return sparse.csr_array(self.words.transform(texts).sign())
