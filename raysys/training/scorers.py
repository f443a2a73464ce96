"""Fitting the scorer on held-out moments. Every worker makes examples of its own, and the first fits them all."""

from collections.abc import Callable, Iterable, Iterator

from raysys.recommend.fitting import (
    Examples,
    Moments,
    collect_examples,
    collect_repeats,
    fit_repeats,
    fit_scorer,
    fit_screen,
)
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.recommend.scorer import Scorer
from raysys.recommend.signals import priors
from raysys.training.worker import Worker

PILOT, PILOT_STEPS = 8, 4  # a pilot has so many times fewer moments, and steps; a screen has as few steps


class ScorerFit:
    """Each `learn` adds to the examples, and fits a scorer on all so far."""

    def __init__(self, worker: Worker, learned: Learned) -> None:
        self.worker, self.learned, self.priors = worker, learned, priors(worker.plan.log_has)
        self.examples: list[Examples] = []
        self.scorer: Scorer | None = None

    def learn(self, moments: Callable[[int], Iterable[Moments]], count: int) -> Scorer:
        """`moments` gives up to so many of this worker's. The scorer so far, or else a pilot, picks their rivals."""
        steps = self.learned.settings.ranking.steps
        if self.scorer is None:
            self.scorer = self._fit(self.collect(moments(1 + count // PILOT)), 1 + steps // PILOT_STEPS)
        self.examples += self.collect(self._counted(moments(count), count, "Fitting the scorer"))
        scorer = self.scorer = self._fit(self.examples, steps)
        seed, few_steps = self.learned.settings.seed, 1 + steps // PILOT_STEPS
        scorer.screen = self.worker.group.once(lambda: fit_screen(scorer, self.examples, seed, few_steps))
        return scorer

    def collect(self, moments: Iterable[Moments]) -> list[Examples]:
        return self.worker.group.chained(collect_examples(self.learned, self.priors, moments, self.scorer))

    def _fit(self, examples: list[Examples], steps: int) -> Scorer:
        seed = self.learned.settings.seed
        return self.worker.group.once(lambda: fit_scorer(examples, self.priors, seed, steps))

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
