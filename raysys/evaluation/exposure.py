"""How evenly lists share out their places."""

from typing import Any

import numpy as np


def concentration(rows: np.ndarray, size: int) -> dict[str, Any]:
    """How the places of lists [owners, k] are shared among all `size` candidates, listed or not."""
    counts = np.sort(np.bincount(rows[rows >= 0], minlength=size))[::-1]
    cumulative = np.append(0, counts.cumsum() / max(1, int(counts.sum())))
    firsts = np.bincount(rows[:, 0][rows[:, 0] >= 0], minlength=1)
    lists = int((rows >= 0).any(1).sum())
    points = np.unique(np.geomspace(1, size, 60).round().astype(int))
    return {
        "lists": lists,
        "length": float(counts.sum() / max(1, lists)),
        # The share of a list's entries that another list has too, in any place.
        "overlap": float(counts @ (counts - 1) / max(1, int(counts.sum()) * (lists - 1))),
        "unique_first": int((firsts > 0).sum()),
        "commonest_first_share": float(firsts.max() / max(1, lists)),
        "gini": float((cumulative[1:] + cumulative[:-1]).mean() - 1),
        "reached": int((counts > 0).sum()),
        "size": size,
        "top_percent_share": float(cumulative[-(-size // 100)]),
        "curve": {"counts": points.tolist(), "shares": cumulative[points].tolist()},
    }
