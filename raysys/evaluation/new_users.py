"""The new-user protocol: show the model a profile and the last n likes, beside the reranker paper's five systems."""

import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from raysys.config.verbs import ListOptions
from raysys.data.columns import USER
from raysys.data.history import History
from raysys.evaluation.baselines import lists_of, random_scores
from raysys.evaluation.diagnosis import diagnose
from raysys.evaluation.exposure import concentration
from raysys.evaluation.lists import DEPTH, Items, Lists, Truth, most_liked
from raysys.evaluation.metrics import interval
from raysys.evaluation.statistics import compare
from raysys.evaluation.verdict import NEW_USERS, Finding, outcome, standing
from raysys.index.ranked import Ranked
from raysys.platform.ranges import slices
from raysys.recommend.allowed import not_met
from raysys.recommend.context import UserContext, strangers
from raysys.recommend.recommender import Recommender
from raysys.recommend.retrievers import propose

if TYPE_CHECKING:
    from raysys.recommend.reranker import Reranker

HISTORIES = (0, 1, 3, 5)
FOCUS = 3  # the history that is diagnosed in depth
SPREADS = (0.0, 0.2, 0.4, 0.7, 1.0)
POOLS = (10, 20, 50, 100, 200)
BATCH = 64
# A cross-encoder takes milliseconds a pair, so as a baseline it sees only the first users.
RERANKED_USERS, RERANKED_POOL, POOL_USERS = 200, 20, 50
MODEL, RERANKED, UNRANKED = "model", "cross_encoder_rerank", "without_reranker"


class Trial:
    """Every system's lists for one amount of history."""

    def __init__(self, recommender: Recommender, users: UserContext, k: int) -> None:
        catalogue, depth = recommender.catalogue, max(k, DEPTH)
        self.texts, self.queries = catalogue.texts, users.queries(catalogue.texts)
        self.popular = most_liked(Items.of(catalogue).likes, users.history, depth)
        found: dict[str | float, list[Ranked]] = defaultdict(list)
        random = torch.Generator().manual_seed(0)
        for batch in slices(len(users), BATCH):
            some = users.take(batch)
            allowed = not_met(some, catalogue.available)
            scored = recommender.score(some, allowed, ListOptions(depth))
            proposals = propose(recommender.learned, some, recommender.scorer.signals, allowed, depth)
            found["random"].append(lists_of(random_scores(catalogue, some, random), some, [catalogue.available], k)[0])
            found["blend"].append(recommender.best(scored, ListOptions(depth)))
            found["union"].append(proposals.in_order(depth))
            for name, ranked in proposals.proposed.items():
                found[name].append(ranked)
            for spread in SPREADS:
                found[spread].append(
                    recommender.rank(some, ListOptions(k, spread=spread), recommender.catalogue.available)
                )
        self.retrievers = [*proposals.proposed, "union", "blend"]
        self.lists = {name: Lists.of(batches) for name, batches in found.items()}

    def logits(self, reranker: Reranker, lists: Lists, users: int, pool: int) -> np.ndarray:
        """The cross-encoder's [users, pool], and -inf past a list's end. A user with no query keeps the given order."""
        logits = np.full(lists.rows[:users, :pool].shape, -np.inf)
        for out, query, rows in zip(logits, self.queries, lists.rows[:, :pool], strict=False):
            texts = [self.texts[row] for row in rows if row >= 0]
            out[: len(texts)] = reranker.cross_encoder.score(query, texts) if query else 0
        return logits


def _sorted(rows: np.ndarray, scores: np.ndarray) -> Lists:
    order = np.argsort(-scores, axis=1, kind="stable")
    return Lists(np.take_along_axis(rows[: len(scores)], order, 1), np.take_along_axis(scores, order, 1))


def _with_reranker(blend: Lists, logits: np.ndarray, reranker: Reranker) -> Lists:
    assert blend.scores is not None
    rows = zip(blend.scores, logits, strict=False)
    return _sorted(blend.rows, np.array([reranker.calibration.adjust(it, own[own > -np.inf]) for it, own in rows]))


def evaluate_new_users(
    recommender: Recommender, profiles: list[str], events: History, truth: Truth, k: int, reranker: Reranker | None
) -> tuple[dict[str, Any], pd.DataFrame]:
    """`events` are by position in `profiles`. `reranker` is the model's own if it has a pool, or else a baseline."""
    longest = np.bincount(events.opinions().user, minlength=1).max()
    histories = [count for count in HISTORIES if count <= longest]
    focus, frames = min(FOCUS, histories[-1]), []
    results: dict[str, Any] = {"k": k, "users": len(profiles), "focus": focus, "by_history": {}}
    for count in histories:
        learned = recommender.learned
        users = UserContext.of(learned, strangers(learned, len(profiles)), profiles, events.latest(count))
        trial = Trial(recommender, users, k)
        systems, reranked = _systems(trial, k, reranker)
        metrics = {name: truth.metrics(lists, k) for name, lists in systems.items()}
        results["by_history"][str(count)] = _summary(metrics)
        for name, values in metrics.items():
            labels = {
                USER: truth.users[: len(values["ndcg"])],
                "group": NEW_USERS,
                "task": f"new, {count} likes",
                "system": name,
            }
            frames.append(pd.DataFrame(labels | values))
        if count == focus:
            items = Items.of(recommender.catalogue)
            results["diagnosis"] = diagnose(systems[MODEL], trial.popular, truth, items, k, reranked)
            results["retrievers"] = {name: truth.recall_curve(trial.lists[name]) for name in trial.retrievers}
            results["spread"] = [_spread(value, trial.lists[value], truth, items, k) for value in SPREADS]
            results["pools"] = [_pool(size, trial, reranker, truth, k) for size in POOLS if reranker and size >= k]
    return results, pd.concat(frames, ignore_index=True)


def _systems(trial: Trial, k: int, reranker: Reranker | None) -> tuple[dict[str, Lists], Lists | None]:
    """Each system's lists; and, if the model reranks, its pool with the reranker's own probabilities."""
    blend, union = trial.lists["blend"], trial.lists["union"]
    systems = {
        MODEL: blend,
        "random": trial.lists["random"],
        "popularity": trial.popular,
        "embedding_cosine": trial.lists["embedding"],
        "candidates_only": union,
    }
    if reranker:
        systems[RERANKED] = _sorted(union.rows, trial.logits(reranker, union, RERANKED_USERS, max(k, RERANKED_POOL)))
    if not (reranker and reranker.calibration.pool):
        return systems, None
    logits = trial.logits(reranker, blend, len(blend.rows), reranker.calibration.pool)
    systems |= {MODEL: _with_reranker(blend, logits, reranker), UNRANKED: blend}
    return systems, Lists(blend.rows[:, : logits.shape[1]], reranker.calibration.probabilities(logits.clip(min=-1e2)))


def _summary(metrics: dict[str, dict[str, np.ndarray]]) -> dict[str, Any]:
    """From each system's metrics for each user. A slow system has those of the first users only."""
    ndcg = {name: values["ndcg"] for name, values in metrics.items()}
    return {
        "systems": {
            name: {"users": len(ndcg[name])} | {metric: interval(each) for metric, each in values.items()}
            for name, values in metrics.items()
        },
        "model_versus": {name: compare(ndcg[MODEL][: len(own)], own) for name, own in ndcg.items() if name != MODEL},
    }


def group_with(likes: int) -> str:
    return f"{NEW_USERS} with {likes} {'like' if likes == 1 else 'likes'}"


def new_user_standings(results: dict[str, Any]) -> list[Finding]:
    """One for each amount of history. The model without its reranker is a rival only where it does better."""
    findings = []
    for count, found in results["by_history"].items():
        versus = {name: it for name, it in found["model_versus"].items() if name != UNRANKED or outcome(it) == "loss"}
        findings.append(standing(group_with(int(count)), versus))
    return findings


def _spread(spread: float, lists: Lists, truth: Truth, items: Items, k: int) -> dict[str, float]:
    shares = concentration(lists.rows, len(items.ids))
    ndcg = float(truth.metrics(lists, k)["ndcg"].mean())
    return {"spread": spread, "ndcg": ndcg, "gini": shares["gini"], "unique_first": shares["unique_first"]}


def _pool(size: int, trial: Trial, reranker: Reranker, truth: Truth, k: int) -> dict[str, Any]:
    """The blend's best `size` candidates in the cross-encoder's order alone, and blended with it."""
    blend, started = trial.lists["blend"], time.perf_counter()
    logits = trial.logits(reranker, blend, POOL_USERS, size)
    milliseconds = 1000 * (time.perf_counter() - started) / len(logits)
    orders = {"alone": _sorted(blend.rows, logits), "blended": _with_reranker(blend, logits, reranker)}
    quality = {name: float(truth.metrics(lists, k)["ndcg"].mean()) for name, lists in orders.items()}
    return {"pool": size, "users": len(logits), "milliseconds": milliseconds, **quality}
