"""Lists for anyone: known users and newcomers in one batch, from a catalogue that may change."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysys.newcomers.ranker import DEPTH, Arrivals, NewcomerRanker
from raysys.ranking.filters import Condition
from raysys.ranking.listing import Change, Listing, Visitor
from raysys.ranking.ranker import Ranked, Ranker, top_k
from raysys.ranking.signals import likes_of
from raysys.ranking.stock import Stock
from raysys.search.shard import Users
from raysys.store.items import TrainedItems

NEW_UP_TO = 10  # likes; an unknown user with more is folded in, and ranked as a known one


class Recommender:
    def __init__(
        self, ranker: Ranker, newcomers: Callable[[Ranker], NewcomerRanker], trained: TrainedItems | None = None
    ) -> None:
        """Only `update` and `admitted` need the `trained` items."""
        self.ranker, self.catalogue, self._load_newcomers, self.trained = ranker, ranker.catalogue, newcomers, trained
        self.stock = Stock(trained.all()) if trained else None

    @cached_property
    def newcomers(self) -> NewcomerRanker:
        return self._load_newcomers(self.ranker)

    def update(self, change: Change) -> None:
        """No other item's score moves."""
        assert self.stock and self.trained
        newcomers = self.newcomers  # loading it gives the catalogue its last column
        item = change.said.over(self.trained[change.said.id])
        is_news = self.catalogue.is_news(item.id, item.text or "")
        if self.catalogue.is_warm(item.id):
            if is_news or change.placed:
                newcomers.reword(int(self.catalogue.rows([item.id])[0]), item.text or "", change.placed)
        elif is_news and change.placed and not item.removed:
            self.ranker.put(item.id, item.text or "", change.placed)
        if (row := int(self.catalogue.rows([item.id])[0])) < 0:
            return
        if change.embedding is not None and self.catalogue.cold[row]:
            self.ranker.move(row, torch.tensor(change.embedding))
        if item.removed:
            self.stock.clear(row)
            self.ranker.remove(row)
        else:
            self.stock.put(row, item)
            self.catalogue.tensors["available"][row] = bool(self.catalogue.texts[row]) or not self.catalogue.cold[row]

    def admitted(self, among: list[str] | None, exclude: list[str], where: Sequence[Condition]) -> Tensor:
        """[items]: the rows that a request admits. Ids that are not in the catalogue admit nothing."""
        assert self.stock
        # The spare last place takes the -1 of unknown ids.
        named = np.full(len(self.catalogue) + 1, among is None)
        named[self.catalogue.rows(among or [])] = True
        named[self.catalogue.rows(exclude)] = False
        return torch.from_numpy(named[:-1] & self.stock.admitted(where, len(self.catalogue)))

    def arrivals(self, visitors: Sequence[Visitor], fitted: Users | None = None) -> Arrivals:
        """The visitors with their history added to what was `fitted`, if anything. Unknown items say nothing."""
        weights = [np.ones(len(it.history)) if it.weights is None else np.array(it.weights) for it in visitors]
        owners = np.repeat(np.arange(len(visitors)), list(map(len, weights)))
        items = [item for visitor in visitors for item in visitor.history]
        history = self.ranker.history_matrix(owners, items, np.concatenate(weights), len(visitors))
        users = self.ranker.with_history(fitted or self.ranker.strangers(len(visitors)), history)
        rows = (self.catalogue.rows(visitor.history) for visitor in visitors)
        recent = [own[(own >= 0) & (weight > 0)][::-1].tolist() for own, weight in zip(rows, weights, strict=True)]
        return Arrivals([visitor.profile for visitor in visitors], recent, users)

    def recommend(
        self, fitted: Users, visitors: Sequence[Visitor], k: int, admitted: Tensor, spread: float
    ) -> Iterator[Listing]:
        """`fitted` is the shards' answer for the visitors. Filters apply before the top k."""
        fitted.history.resize(len(visitors), len(self.catalogue))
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
                ids = [self.catalogue.ids[row] for row in rows]
                cold = frozenset(item for item, row in zip(ids, rows, strict=True) if self.catalogue.cold[row])
                yield Listing(ids, values, evidence, query, texts, cold)


def _rows(ranked: Ranked) -> Iterator[tuple[list[int], list[float]]]:
    lengths = ranked.scores.isfinite().sum(1).tolist()
    for rows, scores, length in zip(ranked.rows.tolist(), ranked.scores.tolist(), lengths, strict=True):
        yield rows[:length], scores[:length]
