"""What another system's lists have to beat. No model is at hand, so these need only the tables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse

from raysys.evaluation.lists import Items, Lists, Truth
from raysys.evaluation.statistics import compare
from raysys.newcomers.retrieval import Bm25
from raysys.ranking.ranker import BATCH_PAIRS, top_k

SAMPLED_USERS = 2000  # for the baselines that score every item for each user

Scorer = Callable[[np.ndarray], np.ndarray]  # from users' rows to scores [users, items]


def compare_with_baselines(
    ndcg: np.ndarray, truth: Truth, items: Items, seen: sparse.csr_array, liked: sparse.csr_array, k: int
) -> dict[str, dict[str, Any]]:
    """Each user's `ndcg` against each baseline's. `seen` and `liked` [users, items] are the training pairs."""
    random = np.random.default_rng(0)
    sample = random.permutation(len(truth.users))[:SAMPLED_USERS]
    scorers: dict[str, Scorer] = {"random": lambda users: random.random((len(users), len(items.ids)))}
    if liked.nnz and any(items.texts):
        scorers["shared_words"] = _shared_words(items.texts, liked)

    # Where only cold items are liked, it takes no skill to beat a baseline that lists warm ones.
    cold = items.likes == 0
    candidates = cold if cold.any() and cold[truth.likes.indices].all() else np.ones_like(cold)
    batches = np.array_split(sample, min(len(sample), 1 + len(sample) * len(items.ids) // BATCH_PAIRS))

    def best(scorer: Scorer) -> Lists:
        allowed = (torch.from_numpy(candidates & (seen[users].toarray() == 0)) for users in batches)
        scores = (torch.from_numpy(scorer(users)) for users in batches)
        return Lists.of([top_k(*batch, k) for batch in zip(scores, allowed, strict=True)])

    judge = truth.take(sample)
    return {name: compare(ndcg[sample], judge.metrics(best(scorer), k)["ndcg"]) for name, scorer in scorers.items()}


def _shared_words(texts: list[str], liked: sparse.csr_array) -> Scorer:
    """BM25, with the texts of a user's likes as the query."""
    bm25 = Bm25(texts)
    queries, index = liked @ bm25.queries(texts), bm25.index(texts)
    return lambda users: (queries[users] @ index).toarray()
