"""Fitting the scorer on held-out moments. Every worker makes examples of its own, and the first fits them all."""

from collections.abc import Iterable, Iterator

from raysys.recommend.fitting import Moments, WarmAndCold, collect_examples, collect_repeats, fit_repeats, fit_scorer
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.recommend.scorer import Scorer
from raysys.recommend.signals import priors
from raysys.training.worker import Worker


class ScorerFit:
    """Each `learn` adds to the examples, and fits a scorer on all so far."""

    def __init__(self, worker: Worker, learned: Learned) -> None:
        self.worker, self.learned, self.priors = worker, learned, priors(worker.plan.log_has)
        self.examples: list[WarmAndCold] = []

    def learn(self, moments: Iterable[Moments], count: int) -> Scorer:
        """`count` is about how many this worker has."""
        settings, group = self.learned.settings, self.worker.group
        counted = self._counted(moments, count, "Fitting the scorer")
        self.examples += group.chained(collect_examples(self.learned, self.priors, counted))
        return group.once(lambda: fit_scorer(self.examples, self.priors, settings.seed, settings.ranking.steps))

    def learn_repeats(self, scorer: Scorer, moments: Iterable[Moments], count: int) -> None:
        settings, group = self.learned.settings, self.worker.group
        counted = self._counted(moments, count, "Fitting the scorer for repeats")
        examples = group.chained(collect_repeats(Recommender(self.learned, scorer), counted))
        scorer.again = group.once(lambda: fit_repeats(examples, settings.seed, settings.ranking.steps))

    def _counted(self, batches: Iterable[Moments], count: int, stage: str) -> Iterator[Moments]:
        advance, done = self.worker.reporter.stage(stage), 0
        for moments in batches:
            yield moments
            done += len(moments.users)
            advance(min(1, done / count))
