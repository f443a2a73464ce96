"""Lists for anyone: known users and newcomers in one batch."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from torch import Tensor

from raysys.newcomers.ranker import DEPTH, Arrivals, NewcomerRanker
from raysys.ranking.listing import Listing, Visitor
from raysys.ranking.ranker import Ranked, Ranker, top_k
from raysys.ranking.signals import likes_of
from raysys.search.shard import Users

NEW_UP_TO = 10  # likes; an unknown user with more is folded in, and ranked as a known one


class Recommender:
    def __init__(self, ranker: Ranker, newcomers: Callable[[Ranker], NewcomerRanker]) -> None:
        self.ranker, self.catalogue, self._load_newcomers = ranker, ranker.catalogue, newcomers

    @cached_property
    def newcomers(self) -> NewcomerRanker:
        return self._load_newcomers(self.ranker)

    def arrivals(self, visitors: Sequence[Visitor], fitted: Users | None = None) -> Arrivals:
        """The visitors with their history added to what was `fitted`, if anything. Unknown items say nothing."""
        rows = [self.catalogue.rows(visitor.history) for visitor in visitors]
        weights = [
            np.ones(len(found)) if visitor.weights is None else np.array(visitor.weights)
            for visitor, found in zip(visitors, rows, strict=True)
        ]
        owner, item = np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows)
        pairs = np.concatenate(weights)[item >= 0], (owner[item >= 0], item[item >= 0])
        history = sparse.csr_array(pairs, (len(rows), len(self.catalogue)), np.float32)
        users = self.ranker.with_history(fitted or self.ranker.strangers(len(rows)), history)
        recent = [
            found[(found >= 0) & (weight > 0)][::-1].tolist() for found, weight in zip(rows, weights, strict=True)
        ]
        return Arrivals([visitor.profile for visitor in visitors], recent, users)

    def recommend(
        self, fitted: Users, visitors: Sequence[Visitor], k: int, admitted: Tensor, spread: float
    ) -> Iterator[Listing]:
        """`fitted` is the shards' answer for the visitors. Filters apply before the top k."""
        for batch in self.ranker.batches(fitted):
            known = likes_of(fitted.history[batch]).sum(1) > 0
            profiles, recent, users = self.arrivals(visitors[batch], fitted.take(batch))
            new = ~known & (np.array(list(map(len, recent))) <= NEW_UP_TO)
            allowed = self.ranker.allowed(users) & admitted
            lists: dict[Any, tuple[list[int], list[float]]] = {}
            if len(settled := np.flatnonzero(~new)):
                scores = self.ranker.scores(users.take(settled), spread)
                lists |= dict(zip(settled, _rows(top_k(scores, allowed[settled], k)), strict=True))
            if len(fresh := np.flatnonzero(new)):
                arrivals = Arrivals([profiles[it] for it in fresh], [recent[it] for it in fresh], users.take(fresh))
                pool = self.newcomers.pool(arrivals, allowed[fresh], max(k, DEPTH))
                lists |= dict(zip(fresh, _rows(self.newcomers.rank(pool, k, spread)), strict=True))
            for place in range(len(new)):
                rows, values = lists[place]
                used = {"fitted": known[place], "history": recent[place], "profile": new[place] and profiles[place]}
                evidence = [name for name, present in used.items() if present] or ["popularity"]
                query = self.newcomers.query(profiles[place], recent[place]) if new[place] else ""
                texts = [self.catalogue.texts[row] for row in rows] if query else []
                yield Listing([self.catalogue.ids[row] for row in rows], values, evidence, query, texts)


def _rows(ranked: Ranked) -> Iterator[tuple[list[int], list[float]]]:
    lengths = ranked.scores.isfinite().sum(1).tolist()
    for rows, scores, length in zip(ranked.rows.tolist(), ranked.scores.tolist(), lengths, strict=True):
        yield rows[:length], scores[:length]
