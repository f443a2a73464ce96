"""Proposing candidates. A retriever gives each user its `depth` best of the items that are `allowed` [users, items]."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor
from torch.nn.functional import normalize

from raysys.index.ranked import Ranked, top_k
from raysys.items.tally import HALF_LIVES
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.signals.counts import log_likes
from raysys.recommend.signals.neighbours import collaborative_scores
from raysys.recommend.signals.peers import peers
from raysys.recommend.signals.products import audience, embeddings
from raysys.recommend.signals.sequence import next_like_scores, sequence_scores
from raysys.recommend.signals.text import history_meaning, profile_meaning, word_scores

Retriever = Callable[[Learned, UserContext, Tensor, int], Ranked]

SCORED_WHOLE = 1 << 15  # items; a catalogue of no more needs no retrievers
DEPTH = 200  # candidates from each retriever, unless a list is longer
BACKBONE_WEIGHT = 4.0  # beside the collaborative neighbours


def by_meaning(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    queries = normalize(history_meaning(learned, users) + profile_meaning(learned, users))
    return learned.catalogue.columns.meaning.nearest(queries, depth, allowed & queries.any(1, keepdim=True))


def by_words(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    scores = word_scores(learned, users.queries(learned.catalogue.texts))
    return top_k(scores, allowed & (scores > 0), depth)


def by_popularity(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(log_likes(learned, users), allowed, depth)


def by_next_likes(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(next_like_scores(learned, users), allowed & ~learned.catalogue.cold, depth)


def by_likes(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    scores = collaborative_scores(learned, users) + BACKBONE_WEIGHT * embeddings(learned, users, Candidates(allowed))
    return top_k(scores, allowed & torch.from_numpy(users.activity > 0)[:, None], depth)


def by_audience(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    """Of the cold items, which the collaborative retrievers know least of."""
    scores = audience(learned, users, Candidates(allowed))
    return top_k(scores, allowed & learned.catalogue.cold & users.vectors.any(1, keepdim=True), depth)


def by_peers(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    scores = peers(learned, users, Candidates(allowed))
    return top_k(scores, allowed & (scores > 0), depth)


def by_sequence(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(sequence_scores(learned, users), allowed, depth)


def by_trend(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(users.moment.momentum[HALF_LIVES.index(4)], allowed, depth)


def by_age(learned: Learned, users: UserContext, allowed: Tensor, depth: int) -> Ranked:
    return top_k(-users.moment.ages, allowed, depth)


# Under the names that the report shows, each with the signal that a model must have for it to run.
RETRIEVERS: dict[str, tuple[Retriever, str]] = {
    "embedding": (by_meaning, "history_similarity"),
    "bm25": (by_words, "history_similarity"),
    "popularity": (by_popularity, "popularity"),
    "next likes": (by_next_likes, "next_likes"),
    "collaborative": (by_likes, "collaborative"),
    "audience": (by_audience, "audience"),
    "peers": (by_peers, "peers"),
    "sequence": (by_sequence, "sequence"),
    "trending": (by_trend, "rise"),
    "fresh": (by_age, "exposure"),
}


def retrieve(learned: Learned, users: UserContext, signals: Collection[str], allowed: Tensor, k: int) -> Candidates:
    """Enough for lists of k, for a scorer with these `signals`."""
    if len(learned.catalogue) <= SCORED_WHOLE:
        return Candidates(allowed)
    return propose(learned, users, signals, allowed, k)


def propose(learned: Learned, users: UserContext, signals: Collection[str], allowed: Tensor, k: int) -> Candidates:
    usable = {name: retriever for name, (retriever, signal) in RETRIEVERS.items() if signal in signals}
    proposed = {name: retriever(learned, users, allowed, max(k, DEPTH)) for name, retriever in usable.items()}
    return Candidates.union(proposed, len(learned.catalogue))
