"""The new-user protocol: show the model a profile and the last n likes, beside the reranker paper's five systems."""

import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from raysys.data.columns import USER
from raysys.evaluation.diagnosis import diagnose
from raysys.evaluation.exposure import concentration
from raysys.evaluation.lists import Items, Lists, Truth, most_liked
from raysys.evaluation.metrics import interval
from raysys.evaluation.statistics import compare
from raysys.evaluation.verdict import NEW_USERS, Finding, outcome, standing
from raysys.newcomers.ranker import DEPTH
from raysys.ranking.listing import Visitor
from raysys.ranking.ranker import Ranked, top_k
from raysys.ranking.recommender import Recommender

if TYPE_CHECKING:
    from raysys.newcomers.reranker import Reranker

HISTORIES = (0, 1, 3, 5)
FOCUS = 3  # the history that is diagnosed in depth
SPREADS = (0.0, 0.2, 0.4, 0.7, 1.0)
POOLS = (10, 20, 50, 100, 200)
BATCH = 64
# A cross-encoder takes milliseconds a pair, so as a baseline it sees only the first users.
RERANKED_USERS, RERANKED_POOL, POOL_USERS = 200, 20, 50
MODEL, RERANKED, UNRANKED = "model", "cross_encoder_rerank", "without_reranker"


def last(visitor: Visitor, count: int) -> Visitor:
    start = max(0, len(visitor.history) - count)
    return Visitor(visitor.profile, visitor.history[start:], visitor.weights and visitor.weights[start:])


class Trial:
    """Every system's lists for one amount of history."""

    def __init__(self, recommender: Recommender, visitors: list[Visitor], k: int, spread: float) -> None:
        newcomers, ranker = recommender.newcomers, recommender.ranker
        self.texts, depth = ranker.catalogue.texts, max(k, DEPTH)
        self.queries: list[str] = []
        found: dict[Any, list[Ranked]] = defaultdict(list)
        random, seen = torch.Generator().manual_seed(0), []
        for start in range(0, len(visitors), BATCH):
            arrivals = recommender.arrivals(visitors[start : start + BATCH])
            allowed = ranker.allowed(arrivals.users)
            seen.append(arrivals.users.history)
            pool = newcomers.pool(arrivals, allowed, depth)
            found["random"].append(top_k(torch.rand(allowed.shape, generator=random), allowed, k))
            found["blend"].append(newcomers.rank(pool, depth, spread))
            for name, ranked in (pool.retrieved | {"union": pool.candidates}).items():
                found[name].append(Ranked(ranked.rows[:, :depth], ranked.scores[:, :depth]))
            for other in SPREADS:
                found[other].append(newcomers.rank(pool, k, other))
            self.queries += map(newcomers.query, arrivals.profiles, arrivals.recent)
        self.retrievers = [*pool.retrieved, "union", "blend"]
        self.lists = {name: Lists.of(parts) for name, parts in found.items()}
        self.popular = most_liked(Items.of(ranker.catalogue).likes, sparse.vstack(seen, "csr"), depth)

    def logits(self, reranker: "Reranker", lists: Lists, users: int, pool: int) -> np.ndarray:
        """The cross-encoder's [users, pool], and -inf past a list's end. A user with no query keeps the given order."""
        logits = np.full(lists.rows[:users, :pool].shape, -np.inf)
        for out, query, rows in zip(logits, self.queries, lists.rows[:, :pool], strict=False):
            texts = [self.texts[row] for row in rows if row >= 0]
            out[: len(texts)] = reranker.cross_encoder.score(query, texts) if query else 0
        return logits


def _sorted(rows: np.ndarray, scores: np.ndarray) -> Lists:
    order = np.argsort(-scores, axis=1, kind="stable")
    return Lists(np.take_along_axis(rows[: len(scores)], order, 1), np.take_along_axis(scores, order, 1))


def _with_reranker(blend: Lists, logits: np.ndarray, reranker: "Reranker") -> Lists:
    assert blend.scores is not None
    rows = zip(blend.scores, logits, strict=False)
    return _sorted(blend.rows, np.array([reranker.calibration.adjust(it, own[own > -np.inf]) for it, own in rows]))


def evaluate_newcomers(
    recommender: Recommender,
    visitors: list[Visitor],
    truth: Truth,
    items: Items,
    k: int,
    spread: float,
    reranker: "Reranker | None",
) -> tuple[dict[str, Any], pd.DataFrame]:
    """`reranker` is the model's own if it has a pool, and otherwise only a baseline."""
    longest = max(len(visitor.history) for visitor in visitors)
    histories = [count for count in HISTORIES if count <= longest]
    focus, frames = min(FOCUS, histories[-1]), []
    results: dict[str, Any] = {"k": k, "users": len(visitors), "focus": focus, "by_history": {}}
    for count in histories:
        trial = Trial(recommender, [last(visitor, count) for visitor in visitors], k, spread)
        blend, union, reranked = trial.lists["blend"], trial.lists["union"], None
        systems = {
            MODEL: blend,
            "random": trial.lists["random"],
            "popularity": trial.popular,
            "embedding_cosine": trial.lists["embedding"],
            "candidates_only": union,
        }
        if reranker:
            systems[RERANKED] = _sorted(
                union.rows, trial.logits(reranker, union, RERANKED_USERS, max(k, RERANKED_POOL))
            )
        if reranker and reranker.calibration.pool:
            logits = trial.logits(reranker, blend, len(visitors), reranker.calibration.pool)
            systems |= {MODEL: _with_reranker(blend, logits, reranker), UNRANKED: blend}
            reranked = Lists(
                blend.rows[:, : logits.shape[1]], reranker.calibration.probabilities(logits.clip(min=-1e2))
            )
        metrics = {name: truth.metrics(lists, k) for name, lists in systems.items()}
        results["by_history"][str(count)] = {
            "systems": {
                name: {"users": len(values["ndcg"])} | {metric: interval(each) for metric, each in values.items()}
                for name, values in metrics.items()
            },
            "model_versus": {
                name: compare(metrics[MODEL]["ndcg"][: len(values["ndcg"])], values["ndcg"])
                for name, values in metrics.items()
                if name != MODEL
            },
        }
        for name, values in metrics.items():
            users = truth.users[: len(values["ndcg"])]
            labels = {USER: users, "group": NEW_USERS, "task": f"new, {count} likes", "system": name}
            frames.append(pd.DataFrame(labels | values))
        if count == focus:
            results["diagnosis"] = diagnose(systems[MODEL], trial.popular, truth, items, k, reranked)
            results["retrievers"] = {name: truth.recall_curve(trial.lists[name]) for name in trial.retrievers}
            results["spread"] = [_spread(value, trial.lists[value], truth, items, k) for value in SPREADS]
            results["pools"] = (
                [_pool(size, trial, reranker, truth, k) for size in POOLS if size >= k] if reranker else []
            )
    return results, pd.concat(frames, ignore_index=True)


def group_with(likes: int) -> str:
    return f"{NEW_USERS} with {likes} {'like' if likes == 1 else 'likes'}"


def newcomer_standings(results: dict[str, Any]) -> list[Finding]:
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


def _pool(size: int, trial: Trial, reranker: "Reranker", truth: Truth, k: int) -> dict[str, Any]:
    """The blend's best `size` candidates in the cross-encoder's order alone, and blended with it."""
    blend, started = trial.lists["blend"], time.perf_counter()
    logits = trial.logits(reranker, blend, POOL_USERS, size)
    milliseconds = 1000 * (time.perf_counter() - started) / len(logits)
    orders = {"alone": _sorted(blend.rows, logits), "blended": _with_reranker(blend, logits, reranker)}
    quality = {name: float(truth.metrics(lists, k)["ndcg"].mean()) for name, lists in orders.items()}
    return {"pool": size, "users": len(logits), "milliseconds": milliseconds, **quality}
