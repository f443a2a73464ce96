"""Fine-tuning the cross-encoder under DeepSpeed, then calibrating it and choosing its pool on validation rows."""

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.evaluation.metrics import list_metrics
from raysys.model.adapters import add_adapters
from raysys.model.checked import CPU
from raysys.newcomers.ranker import NewcomerRanker
from raysys.newcomers.replay import Timeline
from raysys.newcomers.reranker import STAND_IN, Calibration, CrossEncoder, Reranker, adapted_cross_encoder
from raysys.store.locations import Location
from raysys.store.rows import Tensors, save_tensors
from raysys.training.context import Context
from raysys.training.engine import Engine
from raysys.training.epochs import schedule
from raysys.training.newcomers import Replays

USERS_A_STEP = 8
RIVALS = 3
RATE = 1e-3
K = 10


def fit_reranker(context: Context, replays: Replays, pairs: Pairs, path: Location) -> dict[int, float]:
    """Write the reranker to `path`, and return the validation NDCG of each pool size, with 0 for no reranking."""
    settings, group = context.plan.settings.rerank, context.group
    tensors = _fine_tune(context, replays.newcomers, pairs, replays.profiles) if settings.steps else {}
    if group.rank == 0:
        verdict = context.judge_int8(settings, lambda: adapted_cross_encoder(settings, tensors, CPU))
        tensors |= verdict.record("rerank")
        save_tensors(tensors, path)
    group.barrier()
    cross_encoder = Reranker(context.plan.settings, path, context.device).cross_encoder

    depth, count = max(settings.pools), len(group.share(settings.users))
    advance = context.reporter.stage("Calibrating the reranker")
    found: list[np.ndarray] = []
    for arrivals, pool, liked in replays.batches(8 * count, stated_share=0):
        ranked, newcomers = replays.newcomers.rank(pool, depth, 0), replays.newcomers
        # Cold items show all their likes and warm ones a share, so a warm like stands for more.
        labels = liked.gather(1, ranked.rows) * torch.where(newcomers.cold[ranked.rows], 1, 1 / replays.warm_share)
        queries = map(newcomers.query, arrivals.profiles, arrivals.recent)
        for query, rows, scores, label in zip(queries, ranked.rows, ranked.scores, labels, strict=True):
            if query and len(rows) == depth and scores.isfinite().all() and len(found) < count:
                logits = cross_encoder.score(query, [newcomers.catalogue.texts[row] for row in rows])
                found.append(np.stack([scores.numpy(), logits, label.numpy()]))
                advance(len(found) / count)
        if len(found) == count:
            break
    examples = np.array([example for part in group.everyone(found) for example in part]).reshape(-1, 3, depth)
    calibration, quality = calibrate(examples[:, 0], examples[:, 1], examples[:, 2], settings.pools)
    if group.rank == 0:
        save_tensors(tensors | {"calibration": torch.tensor(calibration)}, path)
    return quality


def calibrate(
    scores: np.ndarray, logits: np.ndarray, labels: np.ndarray, pools: list[int]
) -> tuple[Calibration, dict[int, float]]:
    """From the blend's scores, the cross-encoder's logits and weighted likes, each [users, deepest pool]."""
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
        quality[pool] = float(
            list_metrics(np.take_along_axis(liked[judged], order, 1), liked[judged].sum(1), K)["ndcg"].mean()
        )
    return calibration._replace(pool=max(sorted(pools), key=quality.__getitem__)), quality


def _fine_tune(context: Context, newcomers: NewcomerRanker, pairs: Pairs, profiles: list[str]) -> Tensors:
    """Teach it to tell a coming like from items drawn by popularity, which the blend already knows about."""
    settings, group, texts = context.plan.settings, context.group, newcomers.catalogue.texts
    cross_encoder = CrossEncoder(settings.rerank, context.dtype, context.device).for_training()
    cross_encoder.batching = group.first(cross_encoder.batching)  # all workers must make the same calls
    torch.manual_seed(settings.seed)
    add_adapters(cross_encoder.model, settings.rerank.lora)
    engine = Engine(cross_encoder, settings.train, context.dtype, context.device, group)
    timeline = Timeline(pairs.likes(Split.TRAIN), np.random.default_rng([settings.seed, group.rank, 2]))
    advance, random = context.reporter.stage("Fine-tuning the reranker"), timeline.random
    users = -(-USERS_A_STEP // group.size)
    for step in range(settings.rerank.steps):
        moments = timeline.mixed(users)
        batch = []
        for user, shown, ahead in zip(
            moments.users, timeline.items(moments.shown), timeline.items(moments.ahead), strict=True
        ):
            query = newcomers.query(profiles[user], shown[shown >= 0].tolist())
            items = [random.choice(ahead[ahead >= 0]), *random.choice(timeline.likes.item, RIVALS)]
            batch += [(query, texts[item]) for item in items]
        # A worker whose users have no likes still has to take the step.
        logits = engine(batch or [STAND_IN], users * (1 + RIVALS))[: len(batch)].view(-1, 1 + RIVALS)
        engine.step(-logits.log_softmax(1)[:, 0].sum() / USERS_A_STEP, RATE * schedule(step, settings.rerank.steps))
        advance((step + 1) / settings.rerank.steps)
    weights = engine.weights()
    engine.close()
    return weights
