"""Proposing candidates. A retriever reads few items, and gives admitted ones with scores, in any order.

Among them are its `depth` best for each user, once those that are hidden from the user have been left out.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.index.bm25 import bm25_queries
from raysys.index.entries import largest_entries, weighted_rows
from raysys.index.ranked import Ranked
from raysys.items.neighbours import Neighbours
from raysys.items.standing import Standing
from raysys.items.tally import HALF_LIVES
from raysys.recommend.allowed import Allowed
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.focus import Purpose
from raysys.recommend.learned import Learned
from raysys.recommend.search import named_items, word_shares
from raysys.recommend.signals.peers import liked_by_peers
from raysys.recommend.signals.sequence import next_like_scores, sequence_states
from raysys.recommend.signals.text import history_meaning, profile_meaning
from raysys.recommend.similar import liked_with, looked_at_meaning
from raysys.recommend.wishes import typical_of_wishes

Retriever = Callable[[Learned, UserContext, Allowed, int], Ranked]

DEPTH = 100  # candidates from each retriever, unless a list is longer
ALL_CANDIDATES = 1024  # a filter that admits no more needs no retrievers
DEEPER = 4  # times its depth, at most, that a retriever looks to get past a user's own items
COMMON_WORD = 4096  # items; a word of more says little, and takes long to read
TIE_BREAK = 1e-3  # what e times the likes count for, beside all of a query's words
TREND = 4.0  # windows: its half-life
# What e times the likes count for in each index, beside a cosine.
MEANING_PRIOR, AUDIENCE_PRIOR, BACKBONE_PRIOR, SEQUENCE_PRIOR = 0.04, 0.08, 0.08, 0.04


def by_meaning(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    queries = history_meaning(learned, users) + profile_meaning(learned, users)
    return _nearest(learned, "meaning", queries, 0.0, allowed, depth)


def by_subject(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    """The better liked of what fits a wish, or else the user's likes."""
    wished = typical_of_wishes(learned, users)
    queries = torch.where(wished.any(1, keepdim=True), wished, history_meaning(learned, users))
    return _nearest(learned, "meaning", queries, MEANING_PRIOR, allowed, depth)


def by_audience(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    return _nearest(learned, "vectors", users.vectors, AUDIENCE_PRIOR, allowed, depth)


def by_cold_audience(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    """Cold items have few likes to be found by, and are nobody's neighbours."""
    return by_audience(learned, users, Allowed(allowed.admitted & learned.catalogue.cold, allowed.hidden), depth)


def by_backbone(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    return _nearest(learned, "embeddings", users.embeddings, BACKBONE_PRIOR, allowed, depth)


def by_sequence(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    return _nearest(learned, "sequence", sequence_states(learned, users), SEQUENCE_PRIOR, allowed, depth)


def by_words(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    """Of the trained items."""
    queries, words = bm25_queries(users.queries(learned.catalogue.texts)), learned.catalogue.trained.words
    queries.data *= words.indptr[queries.indices + 1] - words.indptr[queries.indices] <= COMMON_WORD
    queries.eliminate_zeros()
    return _largest(weighted_rows(queries, words).tocoo(), allowed, depth)


def by_likes(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    """The items that are liked together with the user's last ones."""
    columns, (owners, places) = learned.catalogue.columns, np.nonzero(users.last.rows >= 0)
    liked = users.last.rows[owners, places]
    near = Neighbours(columns.collaborative_rows.gather(liked), columns.collaborative_weights.gather(liked))
    links = near.matrix(len(learned.catalogue)).tocoo()
    shape = len(users), links.shape[1]
    return _largest(sparse.coo_array((links.data, (owners[links.row], links.col)), shape), allowed, depth)


def by_peers(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    return _largest(liked_by_peers(learned, users), allowed, depth)


def by_next_likes(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    rows, scores = learned.slots.rows, next_like_scores(learned, users)
    is_known = allowed.admitted.take(rows) & ~learned.catalogue.cold.take(rows)
    return Candidates(is_known[None], rows.expand_as(scores)).best(scores, _deeper(allowed, depth))


def by_popularity(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    """It looks past all of a user's own items, so a list is full whenever enough items are allowed."""
    admitted, count = allowed.admitted.numpy(), depth + allowed.most_hidden
    fitted = learned.catalogue.popularity.largest(admitted, count)
    lately = users.moment.hottest(np.inf, admitted, count)
    return _same_for_all(users, np.union1d(fitted, lately), lambda items: items.log_likes)


def by_trend(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    rows = users.moment.hottest(TREND, allowed.admitted.numpy(), _deeper(allowed, depth))
    return _same_for_all(users, rows, lambda items: items.momentum[HALF_LIVES.index(TREND)])


def by_age(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    rows = users.moment.published.largest(allowed.admitted.numpy(), _deeper(allowed, depth))
    rows = rows[~users.moment.published.gather(rows).isnan().numpy()]
    return _same_for_all(users, rows, lambda items: -items.ages)


def by_likeness(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    queries = profile_meaning(learned, users) if users.searches else looked_at_meaning(learned, users)
    return _nearest(learned, "meaning", queries, 0.0, allowed, depth)


def by_occasions(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    return _largest(liked_with(learned, users), allowed, depth)


def by_name(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    return _largest(named_items(learned, users).tocoo(), allowed, depth)


def by_query_words(learned: Learned, users: UserContext, allowed: Allowed, depth: int) -> Ranked:
    """Of the items that have as much of a query, the most liked."""
    shares, count = word_shares(learned, users), _deeper(allowed, depth)
    popularity, found = learned.catalogue.columns.popularity, Ranked.empty(len(users), count)
    for user, (start, stop) in enumerate(pairwise(shares.indptr)):
        rows = torch.from_numpy(shares.indices[start:stop]).long()[None]
        scores = torch.from_numpy(shares.data[start:stop]) + TIE_BREAK * popularity.gather(rows)
        best = Candidates(allowed.admitted[rows], rows).best(scores, count)
        found.rows[user], found.scores[user] = best.rows[0], best.scores[0]
    return found


# Under the names that the report shows, each with the signal that a model must have for it to run.
RETRIEVERS: dict[str, tuple[Retriever, str]] = {
    "embedding": (by_meaning, "history_similarity"),
    "subject": (by_subject, "history_similarity"),
    "bm25": (by_words, "history_similarity"),
    "popularity": (by_popularity, "popularity"),
    "next likes": (by_next_likes, "next_likes"),
    "collaborative": (by_likes, "collaborative"),
    "backbone": (by_backbone, "embeddings"),
    "audience": (by_audience, "audience"),
    "cold audience": (by_cold_audience, "audience"),
    "peers": (by_peers, "peers"),
    "sequence": (by_sequence, "sequence"),
    "trending": (by_trend, "rise"),
    "fresh": (by_age, "exposure"),
}

# Those that a focus adds. A set that has popularity, which fills any list, needs none of the above.
_RELATED: dict[str, Retriever] = {"likeness": by_likeness, "occasions": by_occasions}
_BY_TEXT: dict[str, Retriever] = {"likeness": by_likeness, "popularity": by_popularity}
FOCUSED: dict[Purpose, dict[str, Retriever]] = {
    "viewing": _RELATED,
    "together": _RELATED,
    "alike": _BY_TEXT,
    "search": _BY_TEXT | {"name": by_name, "words": by_query_words, "subject": by_subject},
}


def retrieve(learned: Learned, users: UserContext, signals: Collection[str], allowed: Allowed, k: int) -> Candidates:
    """Enough for lists of k, for a scorer with these `signals`."""
    if not learned.retrieves:
        return Candidates(allowed.of())
    if 0 < np.count_nonzero(allowed.admitted.numpy()) <= max(ALL_CANDIDATES, k):
        rows = torch.from_numpy(np.flatnonzero(allowed.admitted.numpy())).repeat(len(users), 1)
        return Candidates(allowed.of(rows), rows)
    learned.index_items()
    return propose(learned, users, signals, allowed, max(k, DEPTH))


def propose(learned: Learned, users: UserContext, signals: Collection[str], allowed: Allowed, depth: int) -> Candidates:
    usable = {name: retriever for name, (retriever, signal) in RETRIEVERS.items() if signal in signals}
    if users.looking:
        own = FOCUSED[users.looking.purpose]
        usable = own if "popularity" in own else usable | own
    depth = min(depth, len(learned.catalogue))
    found = [retriever(learned, users, allowed, depth) for retriever in usable.values()]
    return Candidates.union(list(usable), unhidden(found, allowed, depth), len(learned.catalogue))


def unhidden(found: Sequence[Ranked], allowed: Allowed, depth: int) -> Ranked:
    """[users, retrievers, depth]: the best of what each has `found` that each user may be shown."""
    shape = len(found[0].rows), len(found), max(depth, *(it.rows.shape[1] for it in found))
    rows, scores = np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32)
    for place, (own_rows, own_scores) in enumerate(found):
        within = np.s_[:, place, : own_rows.shape[1]]
        rows[within], scores[within] = own_rows.numpy(), own_scores.numpy()
    is_allowed = allowed.of(torch.from_numpy(rows).flatten(1)).view(shape)
    top = torch.from_numpy(scores).masked_fill_(~is_allowed, -torch.inf).topk(depth)
    return Ranked(torch.from_numpy(rows).gather(2, top.indices), top.values)


def _nearest(learned: Learned, column: str, queries: Tensor, prior: float, allowed: Allowed, depth: int) -> Ranked:
    """A user whose query is zero gets none."""
    catalogue, has_query = learned.catalogue, queries.any(1, keepdim=True)
    if not has_query.any():
        return Ranked.empty(len(queries), depth)
    count = _deeper(allowed, depth)
    found = catalogue.search.nearest(catalogue.columns, column, queries, prior, allowed.admitted, count)
    return Ranked(found.rows, found.scores.where(has_query, -torch.inf))


def _largest(scores: sparse.coo_array, allowed: Allowed, depth: int) -> Ranked:
    return largest_entries(scores, _deeper(allowed, depth), allowed.admitted.numpy())


def _same_for_all(users: UserContext, rows: np.ndarray, score: Callable[[Standing], Tensor]) -> Ranked:
    scores = score(users.moment.standing_apart(rows))
    return Ranked(torch.from_numpy(rows).expand(len(users), -1), scores.expand(len(users), -1))


def _deeper(allowed: Allowed, depth: int) -> int:
    return min(depth + allowed.most_hidden, DEEPER * depth)
