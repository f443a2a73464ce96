"""Lists for anyone: retrievers propose, signals describe, a scorer ranks, and the list's rules have the last word."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.index.ranked import Ranked
from raysys.platform.ranges import slices
from raysys.recommend import signals
from raysys.recommend.candidates import not_met
from raysys.recommend.context import Cohort, UserContext, as_query
from raysys.recommend.learned import Learned
from raysys.recommend.listing import Listing
from raysys.recommend.retrievers import retrieve
from raysys.recommend.rules import RULES, Scored
from raysys.recommend.scorer import Scorer

BATCH_PAIRS = 1 << 20  # users times items


class Recommender:
    def __init__(self, learned: Learned, scorers: Mapping[Cohort, Scorer]) -> None:
        self.learned, self.catalogue, self.scorers = learned, learned.catalogue, scorers

    def recommend(self, users: UserContext, options: ListOptions, admitted: Tensor) -> list[Listing]:
        """Lists of k among the `admitted` [items], or with a reranker the longer ones that it cuts to k."""
        depth = self.learned.settings.rerank.depth(options.k)
        ranked = self.rank(users, replace(options, k=depth), admitted)
        lengths, cold = ranked.listed.sum(1).tolist(), self.catalogue.cold.numpy()
        lists = zip(ranked.rows.tolist(), ranked.scores.tolist(), lengths, strict=True)
        return [
            self._listing(users, user, rows[:length], scores[:length], cold, reranked=depth - options.k)
            for user, (rows, scores, length) in enumerate(lists)
        ]

    def rank(self, users: UserContext, options: ListOptions, admitted: Tensor) -> Ranked:
        """Each user's k best rows among the `admitted` [items] that they have not met."""
        return self.rank_each(users, options, [admitted])[0]

    def rank_each(self, users: UserContext, options: ListOptions, choices: Sequence[Tensor]) -> list[Ranked]:
        """`rank` for each of several choices of admitted items. The whole catalogue is scored once at most."""
        shape = len(users), min(options.k, len(self.catalogue))
        results = [Ranked(torch.empty(shape, dtype=torch.long), torch.empty(shape)) for _ in choices]
        for cohort, places in self._batches(users):
            batch, scored = users.take(places), None
            for admitted, result in zip(choices, results, strict=True):
                allowed = not_met(batch, admitted)
                if scored and scored.candidates.rows is None:
                    scored = scored._replace(candidates=scored.candidates._replace(allowed=allowed))
                else:
                    scored = self.score(batch, cohort, allowed, options.k)
                result.rows[places], result.scores[places] = self.best(scored, options)
        return results

    @torch.no_grad()
    def score(self, users: UserContext, cohort: Cohort, allowed: Tensor, k: int) -> Scored:
        """Enough of the `allowed` [users, items] for lists of k."""
        scorer = self.scorers[cohort]
        candidates = retrieve(self.learned, users, cohort, allowed, k)
        values = signals.compute(scorer.signals, self.learned, users, candidates)
        return Scored(users, candidates, scorer(values, candidates, self.catalogue.cold))

    def best(self, scored: Scored, options: ListOptions) -> Ranked:
        for rule in RULES:
            scored = scored._replace(scores=rule(self.learned, scored, options))
        return scored.candidates.best(scored.scores, options.k)

    def _batches(self, users: UserContext) -> Iterator[tuple[Cohort, np.ndarray]]:
        for cohort in Cohort:
            members = np.flatnonzero(users.cohorts == cohort)
            for batch in slices(len(members), users_a_batch(len(self.catalogue))):
                yield cohort, members[batch]

    def _listing(
        self, users: UserContext, user: int, rows: list[int], scores: list[float], cold: np.ndarray, reranked: int
    ) -> Listing:
        """The first `reranked` items of a new user come with what the reranker reads."""
        texts, is_new = self.catalogue.texts, users.cohorts[user] == Cohort.NEW
        profile, recent = users.profiles[user], users.recent[user]
        used = {"fitted": users.is_fitted[user], "history": recent, "profile": is_new and profile}
        evidence = [name for name, present in used.items() if present] or ["popularity"]
        query = as_query(profile, recent, texts) if is_new and reranked else ""
        ids = [self.catalogue.ids[row] for row in rows]
        cold_ids = frozenset(item for item, row in zip(ids, rows, strict=True) if cold[row])
        return Listing(ids, scores, evidence, query, [texts[row] for row in rows[:reranked] if query], cold_ids)


def users_a_batch(items: int) -> int:
    return max(1, BATCH_PAIRS // items)
