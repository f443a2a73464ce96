"""Finding texts by their words."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from raysys.index.words import hashed_counts, search_words

K1, B = 1.2, 0.75


def bm25_index(texts: Sequence[str]) -> sparse.csr_array:
    """Weights [words, texts]."""
    counts = hashed_counts(map(search_words, texts))
    documents = np.bincount(counts.indices, minlength=counts.shape[1])
    rarity = np.log1p((len(texts) - documents + 0.5) / (documents + 0.5)).astype(np.float32)
    lengths = counts.sum(1)
    damping = np.repeat(K1 * (1 - B + B * lengths / max(lengths.mean(), 1e-9)), np.diff(counts.indptr))
    counts.data = (rarity[counts.indices] * counts.data * (K1 + 1) / (counts.data + damping)).astype(np.float32)
    return counts.T.tocsr()


def bm25_queries(texts: Sequence[str]) -> sparse.csr_array:
    """[texts, words], whose product with an index gives the scores."""
    queries = hashed_counts(map(search_words, texts))
    queries.data[:] = 1
    return queries
