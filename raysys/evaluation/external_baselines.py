"""What another system's lists have to beat. No model is at hand, so these need only the tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import sparse

from raysys.evaluation.lists import Items, Lists, Truth
from raysys.evaluation.statistics import compare
from raysys.index.bm25 import bm25_index, bm25_queries
from raysys.index.ranked import top_k
from raysys.recommend.recommender import BATCH_PAIRS

SAMPLED_USERS = 2000  # for the baselines that score every item for each user

Baseline = Callable[[np.ndarray], np.ndarray]  # from users' rows to scores [users, items]


def compare_with_baselines(
    ndcg: np.ndarray, truth: Truth, items: Items, seen: sparse.csr_array, liked: sparse.csr_array, k: int
) -> dict[str, dict[str, Any]]:
    """Each user's `ndcg` against each baseline's. `seen` and `liked` [users, items] are the training pairs."""
    random = np.random.default_rng(0)
    sample = random.permutation(len(truth.users))[:SAMPLED_USERS]
    baselines: dict[str, Baseline] = {"random": lambda users: random.random((len(users), len(items.ids)))}
    if liked.nnz and any(items.texts):
        baselines["shared_words"] = _shared_words(items.texts, liked)

    # Where only cold items are liked, it takes no skill to beat a baseline that lists warm ones.
    cold = items.likes == 0
    candidates = cold if cold.any() and cold[truth.likes.indices].all() else np.ones_like(cold)
    batches = np.array_split(sample, min(len(sample), 1 + len(sample) * len(items.ids) // BATCH_PAIRS))

    def best(baseline: Baseline) -> Lists:
        allowed = (torch.from_numpy(candidates & (seen[users].toarray() == 0)) for users in batches)
        scores = (torch.from_numpy(baseline(users)) for users in batches)
        return Lists.of([top_k(*batch, k) for batch in zip(scores, allowed, strict=True)])

    judge = truth.take(sample)
    return {
        name: compare(ndcg[sample], judge.metrics(best(baseline), k)["ndcg"]) for name, baseline in baselines.items()
    }


def _shared_words(texts: Sequence[str], liked: sparse.csr_array) -> Baseline:
    """BM25, with the texts of a user's likes as the query."""
    queries, index = liked @ bm25_queries(texts), bm25_index(texts)
    return lambda users: (queries[users] @ index).toarray()
