"""Finding items by their meaning or their words, and joining several retrievers' candidates."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.ranking.ranker import Ranked

K1, B = 1.2, 0.75
FUSION_OFFSET = 60


class Bm25:
    """The first `frozen` texts set the statistics, so that a later item changes no other item's score."""

    def __init__(self, texts: list[str], frozen: int) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer

        self.words = HashingVectorizer(alternate_sign=False, norm=None, dtype=np.float32)
        counts = self.words.transform(texts)
        lengths = np.asarray(counts.sum(1))[:, 0]
        documents = np.bincount(counts[:frozen].indices, minlength=counts.shape[1])
        rarity = np.log1p((frozen - documents + 0.5) / (documents + 0.5))
        damping = np.repeat(K1 * (1 - B + B * lengths / max(lengths[:frozen].mean(), 1e-9)), np.diff(counts.indptr))
        counts.data = (rarity[counts.indices] * counts.data * (K1 + 1) / (counts.data + damping)).astype(np.float32)
        self.by_word = sparse.csr_array(counts.T)

    def __call__(self, queries: list[str]) -> Tensor:
        """Scores [queries, items]."""
        return torch.from_numpy((sparse.csr_array(self.words.transform(queries).sign()) @ self.by_word).toarray())


class MeaningIndex:
    """Exact inner-product search over unit vectors [items, d]."""

    def __init__(self, vectors: Tensor) -> None:
        import faiss

        self.index = faiss.IndexFlatIP(vectors.shape[1])
        self.index.add(vectors.numpy())

    def search(self, queries: Tensor, allowed: Tensor, depth: int) -> Ranked:
        """Each query's nearest items among those that its row of `allowed` [queries, items] admits."""
        import faiss

        found = []
        for query, bitmap in zip(queries.numpy(), np.packbits(allowed.numpy(), axis=1, bitorder="little"), strict=True):
            only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))  # type: ignore[call-arg]
            found.append(self.index.search(query[None], min(depth, self.index.ntotal), params=only))
        scores, rows = (torch.from_numpy(np.concatenate(column)) for column in zip(*found, strict=True))
        return Ranked(rows.clamp(min=0), scores.masked_fill((rows < 0) | ~queries.any(1, keepdim=True), -torch.inf))


def union(retrieved: list[Ranked], items: int) -> Ranked:
    """Every retrieved item once, in order of reciprocal rank fusion."""
    fused = torch.zeros(len(retrieved[0].rows), items)
    for rows, scores in retrieved:
        fused.scatter_add_(1, rows, (scores > -torch.inf) / (FUSION_OFFSET + torch.arange(rows.shape[1])))
    top = fused.topk(min(items, sum(ranked.rows.shape[1] for ranked in retrieved)))
    return Ranked(top.indices, top.values.masked_fill(top.values == 0, -torch.inf))
