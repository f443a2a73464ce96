"""Whether two systems differ, and whether a score tells liked items from the others."""

import math
from typing import Any

import numpy as np
from scipy import stats

from raysys.evaluation.metrics import interval

SEEDS = (0, 1, 2)
BINS = 10
# With fewer users, or fewer who have a hit, a bootstrap interval is too narrow, and a flag is as likely chance.
MIN_USERS, MIN_HITS = 30, 10


def cohens_d(first: np.ndarray, second: np.ndarray) -> float:
    pooled = np.sqrt((first.var() * len(first) + second.var() * len(second)) / max(1, len(first) + len(second) - 2))
    return float((first.mean() - second.mean()) / pooled) if pooled else 0.0


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    return float(stats.spearmanr(first, second).statistic) if np.ptp(first) and np.ptp(second) else 0.0


def compare(ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
    """Paired tests of one metric for each user, and the difference on seeded halves of the users."""
    difference = ours - theirs
    varies = len(difference) > 1 and np.ptp(difference) > 0
    halves = (np.random.default_rng(seed).permutation(difference)[: max(1, len(difference) // 2)] for seed in SEEDS)
    return {
        "users": len(difference),
        "users_with_hits": int(((ours > 0) | (theirs > 0)).sum()),
        "ours": float(ours.mean()),
        "theirs": float(theirs.mean()),
        "ratio": float(ours.mean() / theirs.mean()) if theirs.any() else None,
        "difference": interval(difference),
        "t_test_p": float(stats.ttest_rel(ours, theirs).pvalue) if varies else None,
        "wilcoxon_p": float(stats.wilcoxon(difference).pvalue) if varies else None,
        "cohens_d": cohens_d(ours, theirs),
        "by_seed": [interval(half, seed) for seed, half in zip(SEEDS, halves, strict=True)],
    }


def compare_summaries(ours: dict[str, Any], theirs: dict[str, Any], users: int) -> dict[str, Any]:
    """What `compare` can say of NDCG from two systems' intervals alone, by taking them to be independent."""
    first, second = ours["ndcg"], theirs["ndcg"]
    mean = first["mean"] - second["mean"]
    below = math.hypot(first["mean"] - first["low"], second["high"] - second["mean"])
    above = math.hypot(first["high"] - first["mean"], second["mean"] - second["low"])
    return {
        "users": users,
        "users_with_hits": round(users * max(ours["hit_rate"]["mean"], theirs["hit_rate"]["mean"])),
        "ours": first["mean"],
        "theirs": second["mean"],
        "ratio": first["mean"] / second["mean"] if second["mean"] else None,
        "difference": {"mean": mean, "low": mean - below, "high": mean + above},
    }


def separation(scores: np.ndarray, hits: np.ndarray, listed: np.ndarray) -> dict[str, Any] | None:
    """Of scores [users, depth] where `listed`. They are standardised within each list, where alone they compete."""
    liked, raw = hits[listed], scores[listed]
    if liked.all() or not liked.any():
        return None
    masked = np.ma.array(np.where(listed, scores, 0), mask=~listed)
    standard = ((masked - masked.mean(1, keepdims=True)) / masked.std(1, keepdims=True)).filled(0)[listed]
    edges = np.histogram_bin_edges(standard, 30)
    bins = np.array_split(np.argsort(raw, kind="stable"), min(BINS, len(raw)))
    predicted, observed = (np.array([values[part].mean() for part in bins]) for values in (raw, liked))
    is_probability = raw.min() >= 0 and raw.max() <= 1
    return {
        "cohens_d": cohens_d(standard[liked], standard[~liked]),
        "spearman": spearman(standard, liked.astype(float)),
        "edges": edges.tolist(),
        "liked": (np.histogram(standard[liked], edges)[0] / liked.sum()).tolist(),
        "others": (np.histogram(standard[~liked], edges)[0] / (~liked).sum()).tolist(),
        "score_by_bin": predicted.tolist(),
        "liked_by_bin": observed.tolist(),
        "calibration_error": float(np.abs(predicted - observed).mean()) if is_probability else None,
    }
