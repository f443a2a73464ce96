"""Fitting each cohort's scorer on validation likes."""

from collections.abc import Callable, Iterable, Iterator

from raysys.data.interactions import Split
from raysys.model.stored import BACKBONE_ONLY
from raysys.recommend.context import Cohort
from raysys.recommend.fitting import Moments, collect_examples, fit_scorer
from raysys.recommend.learned import Learned
from raysys.recommend.scorer import Scorer
from raysys.recommend.signals import priors
from raysys.training.moments import Replays, after_training, held_out_users
from raysys.training.user_sample import UserSample
from raysys.training.worker import Worker
from raysys.users.segment import Segment

STATED_SHARE = 0.25


def fit_scorers(
    worker: Worker, learned: Learned, users: Segment, sample: UserSample, replays: Replays
) -> dict[Cohort, Scorer]:
    count = len(worker.group.share(worker.scored_users))
    known = Scorer.of_one(BACKBONE_ONLY)
    if learned.settings.ranking.blend:
        held_out = held_out_users(worker, learned, users, sample.pairs.likes(Split.VALIDATION))
        moments = after_training(held_out.users, held_out.likes, replays.judged)
        known = _fit(worker, learned, Cohort.KNOWN, moments, len(held_out.ids))
    new = _fit(worker, learned, Cohort.NEW, replays.moments(count, STATED_SHARE), count)
    return {Cohort.KNOWN: known, Cohort.NEW: new}


def _fit(worker: Worker, learned: Learned, cohort: Cohort, moments: Iterable[Moments], count: int) -> Scorer:
    """Every worker makes examples of its `count` moments, and the first fits them all."""
    settings, advance = learned.settings, worker.reporter.stage(f"Fitting the scorer for {cohort} users")
    examples = worker.group.chained(collect_examples(learned, cohort, _counted(moments, count, advance)))
    return worker.group.once(lambda: fit_scorer(examples, priors(cohort), settings.seed, settings.ranking.steps))


def _counted(batches: Iterable[Moments], count: int, advance: Callable[[float], None]) -> Iterator[Moments]:
    done = 0
    for moments in batches:
        yield moments
        done += len(moments.users)
        advance(done / count)
