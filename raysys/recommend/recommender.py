"""Lists for anyone: retrievers propose, signals describe, a scorer ranks, and the list's rules have the last word."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.index.ranked import Ranked
from raysys.platform.ranges import slices
from raysys.recommend import repeats, signals
from raysys.recommend.allowed import Allowed, not_met
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.recommend.retrievers import DEPTH, retrieve
from raysys.recommend.rules import RULES, Scored
from raysys.recommend.scorer import Scorer

BATCH_PAIRS = 1 << 20  # users times items, in a catalogue that is read whole
LEAST_BATCH = 32  # users
SCREENED_IN = 512  # items for each user, unless a list is long
MARGIN = 4  # the catalogue has so many times as many as are screened in, and those as a list


class Recommender:
    def __init__(self, learned: Learned, scorer: Scorer) -> None:
        self.learned, self.catalogue, self.scorer = learned, learned.catalogue, scorer

    @property
    def follows_likes(self) -> bool:
        """Whether its signals take in who has liked a cold item. If so, it was fitted on embeddings that stay put."""
        return self.learned.settings.ranking.blend and "peers" in self.scorer.signals

    def rank(self, users: UserContext, options: ListOptions, admitted: Tensor) -> Ranked:
        """Each user's k best rows among the `admitted` [items]."""
        return self.rank_each(users, options, [admitted])[0]

    def rank_each(self, users: UserContext, options: ListOptions, choices: Sequence[Tensor]) -> list[Ranked]:
        """`rank` for each of several choices of admitted items. The whole catalogue is scored once at most."""
        options = replace(options, k=min(options.k, len(self.catalogue)))
        shape = len(users), options.k
        results = [Ranked(torch.empty(shape, dtype=torch.long), torch.empty(shape)) for _ in choices]
        for places in slices(len(users), users_a_batch(len(self.catalogue))):
            batch, scored = users.take(places), None
            for admitted, result in zip(choices, results, strict=True):
                # As deep as a request's first round, so that equal scores fall as they do there.
                best, scored = self.shortlist(batch, options, admitted, scored, max(options.k, DEPTH))
                result.rows[places], result.scores[places] = (column[:, : options.k] for column in best)
        return results

    def shortlist(
        self, users: UserContext, options: ListOptions, admitted: Tensor, earlier: Scored | None, length: int
    ) -> tuple[Ranked, Scored]:
        """One batch's `length` best among the candidates for lists of k, and the scores before any rule.

        The same users' `earlier` scores are used again if they are of the whole catalogue.
        """
        allowed = not_met(users, admitted)
        if earlier and earlier.candidates.rows is None:
            scored = Scored(users, Candidates(allowed.of()), earlier.scores)
        else:
            scored = self.score(users, allowed, options)
        listed = scored if options.repeats == "never" else self._with_repeats(scored, admitted, options)
        return self.best(listed, replace(options, k=length)), scored

    def score(self, users: UserContext, allowed: Allowed, options: ListOptions) -> Scored:
        """Enough of the `allowed` items for lists with these options."""
        candidates = retrieve(self.learned, users, self.scorer.signals, allowed, options.k)
        screen, depth = self.scorer.screen, max(SCREENED_IN, MARGIN * options.k)
        if screen is None or candidates.rows is not None or len(self.catalogue) <= MARGIN * depth:
            return self.score_these(users, candidates)
        values = [signals.of_every_item(name, self.learned, users, candidates) for name in self.scorer.screened]
        passed = self.best(Scored(users, candidates, screen.linear_term(values)), replace(options, k=depth))
        return self.score_these(users, Candidates(passed.listed, passed.rows))

    @torch.no_grad()
    def score_these(self, users: UserContext, candidates: Candidates) -> Scored:
        values = signals.compute(self.scorer.signals, self.learned, users, candidates)
        return Scored(users, candidates, self.scorer.network(values))

    def best(self, scored: Scored, options: ListOptions) -> Ranked:
        for rule in RULES:
            scored = scored._replace(scores=rule(self.learned, scored, options))
        return scored.candidates.best(scored.scores, options.k)

    def describe_repeats(
        self, users: UserContext, admitted: Tensor, new: Allowed, scored: Scored | None = None
    ) -> tuple[Candidates, Tensor, Tensor]:
        """The `admitted` [items] that the users have had, their `repeats.describe`, and the level of the odds.

        That is the score of all the `new` items together. `scored` may already hold the whole catalogue's.
        """
        had = repeats.had_before(users, admitted)
        if scored is None or scored.candidates.rows is not None:
            scored = self.score(users, new, ListOptions(spread=0))
        as_new = had.pick(scored.scores) if scored.candidates.rows is None else self.score_these(users, had).scores
        is_new = new.of() if scored.candidates.rows is None else scored.candidates.allowed
        of_new = scored.scores.masked_fill(~is_new, -torch.inf)
        level = of_new.logsumexp(1, keepdim=True).nan_to_num(neginf=0)
        return had, repeats.describe(users, had, as_new - level), level

    def _with_repeats(self, scored: Scored, admitted: Tensor, options: ListOptions) -> Scored:
        users, candidates = scored.users, scored.candidates
        new = Allowed(self.catalogue.available, users.history)
        had, values, level = self.describe_repeats(users, admitted, new, scored)
        assert had.rows is not None
        rows = torch.cat([candidates.row_numbers.expand(len(users), -1), had.rows], 1)
        allowed = torch.cat([candidates.allowed & (options.repeats == "allow"), had.allowed], 1)
        scores = torch.cat([scored.scores, level + self.scorer.again(values)], 1)
        return Scored(users, Candidates(allowed, rows), scores)


def users_a_batch(items: int) -> int:
    return max(LEAST_BATCH, BATCH_PAIRS // items)
