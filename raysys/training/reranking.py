"""Fine-tuning the cross-encoder under DeepSpeed, then calibrating it and choosing its pool on validation rows."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import exp

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from raysys.config.verbs import ListOptions
from raysys.data.interactions import Split
from raysys.encoders.adapters import add_adapters
from raysys.encoders.checked import CPU
from raysys.encoders.cross_encoder import STAND_IN, CrossEncoder, adapted_cross_encoder
from raysys.evaluation.metrics import list_metrics
from raysys.index.entries import entries_at
from raysys.platform.locations import Location
from raysys.platform.rows import Tensors, save_tensors
from raysys.recommend.context import as_query
from raysys.recommend.recommender import Recommender
from raysys.recommend.reranker import Calibration, Reranker
from raysys.training.engine import Engine
from raysys.training.epochs import schedule
from raysys.training.timeline import Timeline
from raysys.training.user_sample import UserSample
from raysys.training.validation import Validation
from raysys.training.worker import Worker

USERS_A_STEP = 8
RIVALS = 3
RATE = 1e-3
K = 10


def fit_reranker(worker: Worker, recommender: Recommender, validation: Validation, path: Location) -> dict[int, float]:
    """Write the reranker to `path`, and return the validation NDCG of each pool size, with 0 for no reranking."""
    settings, group = worker.plan.settings.rerank, worker.group
    tensors = _fine_tune(worker, validation.sample, recommender.catalogue.texts) if settings.steps else {}
    if worker.leads:
        verdict = worker.judge_int8(settings, lambda: adapted_cross_encoder(settings, tensors, CPU))
        tensors |= verdict.record("rerank")
        save_tensors(tensors, path)
    group.barrier()
    cross_encoder = Reranker(worker.plan.settings, path, worker.device).cross_encoder

    depth, count = max(settings.pools), len(group.share(settings.users))
    advance, own = worker.reporter.stage("Calibrating the reranker"), []
    for example in islice(_reranked_lists(recommender, cross_encoder, validation, 8 * count, depth), count):
        own.append(example)
        advance(len(own) / count)
    scores, logits, labels = np.array(group.chained(own)).reshape(-1, 3, depth).swapaxes(0, 1)
    calibration, quality = calibrate(scores, logits, labels, settings.pools)
    if worker.leads:
        save_tensors(tensors | {"calibration": torch.tensor(calibration)}, path)
    return quality


def _reranked_lists(
    recommender: Recommender, cross_encoder: CrossEncoder, validation: Validation, count: int, depth: int
) -> Iterator[np.ndarray]:
    """[3, depth] for each moment with a query and a full list: the scores, the logits and the weighted likes."""
    texts, cold = recommender.catalogue.texts, recommender.catalogue.cold
    for moments in validation.new_users(count):
        options = ListOptions(depth, spread=0)
        scored = recommender.score(moments.users, moments.allowed, options)
        ranked = recommender.best(scored, options)
        # Where cold items show all their likes and warm ones a share, a warm like stands for more.
        stands_for = torch.where(cold[ranked.rows], 1, exp(-moments.log_counts[0]))
        labels = entries_at(moments.liked, ranked.rows) * stands_for
        queries = np.where(moments.users.is_new, moments.users.queries(texts), "").tolist()
        for query, rows, scores, label in zip(queries, *ranked, labels, strict=True):
            if query and len(rows) == depth and scores.isfinite().all():
                logits = cross_encoder.score(query, [texts[row] for row in rows])
                yield np.stack([scores.numpy(), logits, label.numpy()])


def calibrate(
    scores: np.ndarray, logits: np.ndarray, labels: np.ndarray, pools: list[int]
) -> tuple[Calibration, dict[int, float]]:
    """From the scorer's scores, the cross-encoder's logits and weighted likes, each [users, deepest pool]."""
    from sklearn.linear_model import LogisticRegression

    liked = labels > 0
    if liked.sum() < 10 or liked.all():
        return Calibration(pool=min(pools)), {}
    platt = LogisticRegression().fit(logits.reshape(-1, 1), liked.ravel(), np.maximum(labels, 1).ravel())
    calibration = Calibration(float(platt.coef_[0, 0]), float(platt.intercept_[0]))
    target = labels / labels[liked].mean()

    def loss(weight: float) -> float:
        adjusted = calibration._replace(weight=weight).adjust(scores, logits)
        return float(-(log_softmax(adjusted, axis=1) * target).sum() + weight**2)

    calibration = calibration._replace(weight=float(minimize_scalar(loss, bounds=(0, 3)).x))
    judged, quality = liked.any(1), {}
    for pool in (0, *sorted(pools)):
        order = np.argsort(-calibration.adjust(scores, logits[:, :pool]), axis=1, kind="stable")[judged, :K]
        hits = np.take_along_axis(liked[judged], order, 1)
        quality[pool] = float(list_metrics(hits, liked[judged].sum(1), K)["ndcg"].mean())
    return calibration._replace(pool=max(sorted(pools), key=quality.__getitem__)), quality


def _fine_tune(worker: Worker, sample: UserSample, texts: Sequence[str]) -> Tensors:
    """Teach it to tell a coming like from items drawn by popularity, which the scorer already knows about."""
    settings, group = worker.plan.settings, worker.group
    cross_encoder = CrossEncoder(settings.rerank, worker.dtype, worker.device).for_training()
    cross_encoder.batching = group.first(cross_encoder.batching)  # all workers must make the same calls
    torch.manual_seed(settings.seed)
    add_adapters(cross_encoder.model, settings.rerank.lora)
    engine = Engine(cross_encoder, settings.train, worker.dtype, worker.device, group)
    timeline = Timeline(sample.pairs.likes(Split.TRAIN), np.random.default_rng([settings.seed, group.rank, 2]))
    advance, random = worker.reporter.stage("Fine-tuning the reranker"), timeline.random
    users = -(-USERS_A_STEP // group.size)
    for step in range(settings.rerank.steps):
        cuts, batch = timeline.mixed(users), []
        for user, shown, ahead in zip(cuts.users, timeline.items(cuts.shown), timeline.items(cuts.ahead), strict=True):
            query = as_query(sample.profiles[user], shown[shown >= 0].tolist(), texts)
            items = [random.choice(ahead[ahead >= 0]), *random.choice(timeline.likes.item, RIVALS)]
            batch += [(query, texts[item]) for item in items]
        # A worker whose users have no likes still has to take the step.
        logits = engine(batch or [STAND_IN], users * (1 + RIVALS))[: len(batch)].view(-1, 1 + RIVALS)
        engine.step(-logits.log_softmax(1)[:, 0].sum() / USERS_A_STEP, RATE * schedule(step, settings.rerank.steps))
        advance((step + 1) / settings.rerank.steps)
    weights = engine.weights()
    engine.close()
    return weights
