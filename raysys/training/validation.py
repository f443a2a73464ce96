"""What each kind of split gives: moments to fit the scorer on, and results on its test rows."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from raysys.data.history import History
from raysys.data.holdout import Holdout
from raysys.data.interactions import Split
from raysys.evaluation.new_on_cold import score_as_new, summarise_as_new
from raysys.evaluation.protocol import score_users, summarise
from raysys.evaluation.replay import Replay, Window
from raysys.evaluation.replayed import WINDOWS, by_user, score_windows
from raysys.items.likes import Likes
from raysys.items.moment import Moment
from raysys.recommend.fitting import LEAST_REPEATS, Moments
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.recommend.scorer import Scorer
from raysys.training.moments import AsNew, HeldOutUsers, Judged, after_training, held_out_users
from raysys.training.order_moments import order_moments
from raysys.training.pairs import read_events
from raysys.training.progress import Advance
from raysys.training.scorers import ScorerFit
from raysys.training.time_moments import time_moments
from raysys.training.user_sample import UserSample, look_up_in
from raysys.training.worker import Worker
from raysys.users.segment import Segment

LEAST_FITTED = 4096  # users, if the log has so many
AS_NEW = 2  # moments for each known user at most, or in a small log they would drown the known users' own
LEAST_AS_NEW = 2048  # on all workers; from fewer, the scorer does not learn what to list for a user without likes
AMONG_COLD = 4  # one moment in so many, in a split by order
FITTED_WINDOWS = 96
UNANNOUNCED = 6  # one window in so many
K = 20


class Validation:
    """For a random split or the table's own."""

    def __init__(self, worker: Worker, learned: Learned, users: Segment, sample: UserSample, holdout: Holdout) -> None:
        self.worker, self.learned, self.sample, self.holdout = worker, learned, sample, holdout
        self.look_up = look_up_in(worker, users, sample, holdout.cutoff)
        self.random = np.random.default_rng([learned.settings.seed, worker.group.rank, 1])
        self.count = len(worker.group.share(max(LEAST_FITTED, worker.scored_users)))
        self.tested = len(worker.group.share(worker.scored_users))
        self.likes = worker.item_counts(sample.pairs.likes(Split.VALIDATION).matrix(len(learned.catalogue)))
        self.judged, self.fit = Judged.of(learned.catalogue, self.likes > 0), ScorerFit(worker, learned)

    def fit_scorer(self) -> Scorer:
        return self.fit.learn(self.moments, 2 * self.count)

    def final_scorer(self, scorer: Scorer) -> Scorer:
        """For the model that is kept, once the test rows have been scored.

        One that is fitted again on every row learns from their cold items too, since a few hits decide its weights.
        """
        if not self.worker.plan.final:
            return scorer
        return self.fit.learn(lambda count: self.among_cold(Split.TEST, count), self.count // 2 + 1)

    def among_cold(self, split: Split, count: int) -> Iterator[Moments]:
        """Up to `count` users as they were fitted, who choose among the cold items of that split."""
        likes, catalogue = self.sample.pairs.likes(split), self.learned.catalogue
        likes = likes.where(catalogue.cold.numpy()[likes.item])
        is_judged = catalogue.available & (self.worker.item_counts(likes.matrix(len(catalogue))) > 0)
        known = held_out_users(self.worker, self.learned, self.look_up, likes, count)
        return after_training(known.users, known.likes, Judged(is_judged, 0.0))

    def moments(self, count: int) -> Iterator[Moments]:
        """Up to half of `count` of known users, and as many of such users as they were when new."""
        known = held_out_users(
            self.worker, self.learned, self.look_up, self.sample.pairs.likes(Split.VALIDATION), count // 2
        )
        most = min(count // 2, max(AS_NEW * len(known.ids), len(self.worker.group.share(LEAST_AS_NEW))))
        as_new = AsNew(self.worker, self.learned, self.sample, self.likes).moments(most)
        return chain(after_training(known.users, known.likes, self.judged), as_new)

    def new_users(self, count: int) -> Iterator[Moments]:
        """Moments for a reranker, which reads real profiles. Those of fitted users may be among them."""
        return AsNew(self.worker, self.learned, self.sample, self.likes).moments(count)

    def results(self, recommender: Recommender) -> dict[str, Any]:
        tests, advance = self.sample.pairs.likes(Split.TEST), self.worker.reporter.stage("Scoring the held-out rows")
        tested = held_out_users(self.worker, self.learned, self.look_up, tests, self.tested)
        as_new = pd.concat(self.worker.group.everyone(score_as_new(recommender, tested.users, tested.likes, K)))
        return self._known_results(recommender, tested, advance) | summarise_as_new(as_new)

    def _known_results(self, recommender: Recommender, tested: HeldOutUsers, advance: Advance) -> dict[str, Any]:
        scored = score_users(recommender, *tested, np.zeros(len(tested.ids), int), K)
        return summarise(pd.concat(self.worker.group.everyone(scored)), K)


class ValidationByOrder(Validation):
    def moments(self, count: int) -> Iterator[Moments]:
        """Few next likes are of cold items, so some users choose among those alone, with their likes at any time."""
        of_cold = count // AMONG_COLD
        return chain(self.new_users(count - of_cold), self.among_cold(Split.VALIDATION, of_cold))

    def new_users(self, count: int) -> Iterator[Moments]:
        parts = self.learned, self.sample, self.look_up, self.holdout, self.judged
        return order_moments(*parts, count, self.random)


class ValidationByTime(Validation):
    def __init__(
        self, worker: Worker, learned: Learned, users: Segment, sample: UserSample, holdout: Holdout, later: Likes
    ) -> None:
        super().__init__(worker, learned, users, sample, holdout)
        events = History.joined(list(read_events(worker.plan.pairs, worker.rows[: len(sample.pairs.ids)])))
        self.replay = Replay(learned, later, events.where(events.time >= holdout.cutoff), self.look_up)
        self.validation, self.test = (holdout.cutoff, holdout.tests_from), (holdout.tests_from, np.inf)

    def fit_scorer(self) -> Scorer:
        return self.fit.learn(self.moments, self.count)

    def final_scorer(self, scorer: Scorer) -> Scorer:
        """A model that is fitted again on every row also learns from the newest moments."""
        period = self.validation
        if self.worker.plan.final:
            scorer = self.fit.learn(lambda count: self.moments_in(self.test, count), self.count)
            period = (self.holdout.cutoff, np.inf)
        if Moment.of(self.learned.catalogue, np.inf).standing().comebacks.sum() >= LEAST_REPEATS:
            self.fit.learn_repeats(scorer, self.moments_in(period, self.count // 2), self.count // 2)
        return scorer

    def moments(self, count: int) -> Iterator[Moments]:
        return self.moments_in(self.validation, count)

    new_users = moments

    def moments_in(self, period: tuple[float, float], count: int) -> Iterator[Moments]:
        windows = self.replay.windows(period, FITTED_WINDOWS, 1 + count // FITTED_WINDOWS, UNANNOUNCED)
        return time_moments(self.learned, windows, self.sample.profiles, self.random)

    def _known_results(self, recommender: Recommender, tested: HeldOutUsers, advance: Advance) -> dict[str, Any]:
        def windows() -> Iterator[Window]:
            for done, window in enumerate(self.replay.windows(self.test, WINDOWS, 1 + self.tested // 2 // WINDOWS)):
                advance(done / WINDOWS)
                yield window

        scored = score_windows(recommender, windows(), self.sample.pairs.ids, K)
        return summarise(by_user(pd.concat(self.worker.group.everyone(scored))), K) | {"replayed": True}


def validation_of(
    worker: Worker, learned: Learned, users: Segment, sample: UserSample, holdout: Holdout, later: Likes
) -> Validation:
    if holdout.kind == "time":
        return ValidationByTime(worker, learned, users, sample, holdout, later)
    return (ValidationByOrder if holdout.kind == "order" else Validation)(worker, learned, users, sample, holdout)
