"""Ranking metrics for each user, and their means with bootstrap intervals."""

import numpy as np

RESAMPLES = 1000


def list_metrics(hits: np.ndarray, wanted: np.ndarray, k: int) -> dict[str, np.ndarray]:
    """From hits [users, at most k], best first, and each user's number of held-out likes."""
    discount = 1 / np.log2(np.arange(2, k + 2))
    found = hits.sum(1)
    return {
        "recall": found / wanted,
        "ndcg": hits @ discount[: hits.shape[1]] / discount.cumsum()[np.minimum(wanted, k) - 1],
        "hit_rate": (found > 0).astype(float),
    }


def interval(values: np.ndarray, seed: int = 0) -> dict[str, float]:
    """The mean, with a 95% percentile interval from resampling the values."""
    distinct, counts = np.unique(values, return_counts=True)
    # Resampling is a multinomial draw over the distinct values, of which there are few.
    means = np.random.default_rng(seed).multinomial(len(values), counts / len(values), RESAMPLES) @ distinct
    low, high = np.quantile(means / len(values), [0.025, 0.975])
    return {"mean": float(values.mean()), "low": float(low), "high": float(high)}
