"""Finding items by their meaning or their words, and joining several retrievers' candidates."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.ranking.ranker import Ranked

K1, B = 1.2, 0.75
FUSION_OFFSET = 60


class Bm25:
    def __init__(self, texts: list[str]) -> None:
        """`texts` set the statistics for good, so that a later item changes no other item's score."""
        from sklearn.feature_extraction.text import HashingVectorizer

        self.words = HashingVectorizer(alternate_sign=False, norm=None, dtype=np.float32)
        counts = self.words.transform(texts)
        documents = np.bincount(counts.indices, minlength=counts.shape[1])
        self.rarity = np.log1p((len(texts) - documents + 0.5) / (documents + 0.5)).astype(np.float32)
        self.length = max(counts.sum() / len(texts), 1e-9)

    def index(self, texts: list[str]) -> sparse.csr_array:
        """Weights [words, texts]."""
        counts = self.words.transform([*texts, ""])[:-1]
        damping = np.repeat(K1 * (1 - B + B * np.asarray(counts.sum(1))[:, 0] / self.length), np.diff(counts.indptr))
        counts.data = (self.rarity[counts.indices] * counts.data * (K1 + 1) / (counts.data + damping)).astype("f")
        return sparse.csr_array(counts.T)

    def queries(self, texts: list[str]) -> sparse.csr_array:
        """[texts, words], whose product with an `index` gives the scores."""
        return sparse.csr_array(self.words.transform(texts).sign())


def nearest(queries: Tensor, vectors: Tensor, allowed: Tensor, depth: int) -> Ranked:
    """Each query's nearest of the unit vectors [items, d] that its row of `allowed` admits."""
    import faiss

    depth, table = min(depth, len(vectors)), vectors.numpy()
    scores, rows = torch.empty(len(queries), depth), torch.empty(len(queries), depth, dtype=torch.long)
    bitmaps = np.packbits(allowed.numpy(), axis=1, bitorder="little")
    for query, bitmap, *outputs in zip(queries.numpy(), bitmaps, scores.numpy(), rows.numpy(), strict=True):
        own, all_items, *into = map(faiss.swig_ptr, (query, table, *outputs))
        only = faiss.IDSelectorBitmap(bitmap)  # type: ignore[call-arg]
        faiss.knn_inner_product(own, all_items, table.shape[1], 1, len(table), depth, *into, only)  # type: ignore[call-arg]
    return Ranked(rows.clamp(min=0), scores.masked_fill((rows < 0) | ~queries.any(1, keepdim=True), -torch.inf))


def union(retrieved: list[Ranked], items: int) -> Ranked:
    """Every retrieved item once, in order of reciprocal rank fusion."""
    fused = torch.zeros(len(retrieved[0].rows), items)
    for rows, scores in retrieved:
        fused.scatter_add_(1, rows, (scores > -torch.inf) / (FUSION_OFFSET + torch.arange(rows.shape[1])))
    top = fused.topk(min(items, sum(ranked.rows.shape[1] for ranked in retrieved)))
    return Ranked(top.indices, top.values.masked_fill(top.values == 0, -torch.inf))
