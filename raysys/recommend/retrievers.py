"""Proposing candidates. A retriever gives each user its `depth` best of the items that are `allowed` [users, items]."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raysys.index.ranked import Ranked, top_k
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import Cohort, UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.signals.neighbours import collaborative_scores
from raysys.recommend.signals.products import backbone_scores
from raysys.recommend.signals.sequence import next_like_scores
from raysys.recommend.signals.text import history_meaning, profile_meaning, word_scores

Retriever = Callable[[Learned, UserContext, Tensor, int], Ranked]

DEPTH = 200  # candidates from each retriever, unless a list is longer
BACKBONE_WEIGHT = 4.0  # beside the collaborative neighbours


def by_meaning(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    queries = normalize(history_meaning(learned, users) + profile_meaning(learned, users))
    return learned.catalogue.columns.meaning.nearest(queries, depth, allowed & queries.any(1, keepdim=True))


def by_words(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    scores = word_scores(learned, users).of_query
    return top_k(scores, allowed & (scores > 0), depth)


def by_popularity(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(learned.catalogue.columns.popularity.whole(), allowed, depth)


def by_next_likes(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(next_like_scores(learned, users), allowed & ~learned.catalogue.cold, depth)


def by_likes(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    scores = collaborative_scores(learned, users) + BACKBONE_WEIGHT * backbone_scores(learned, users)
    return top_k(scores, allowed & torch.from_numpy(users.activity > 0)[:, None], depth)


# Under the names that the report shows. A cohort without retrievers has the whole catalogue as its candidates.
RETRIEVERS: dict[Cohort, dict[str, Retriever]] = {
    Cohort.KNOWN: {},
    Cohort.NEW: {
        "embedding": by_meaning,
        "bm25": by_words,
        "popularity": by_popularity,
        "next likes": by_next_likes,
        "collaborative": by_likes,
    },
}


def retrieve(learned: Learned, users: UserContext, cohort: Cohort, allowed: Tensor, k: int = DEPTH) -> Candidates:
    """Enough for lists of k."""
    if not RETRIEVERS[cohort]:
        return Candidates(allowed)
    proposed = {name: propose(learned, users, allowed, max(k, DEPTH)) for name, propose in RETRIEVERS[cohort].items()}
    return Candidates.union(proposed, len(learned.catalogue))
