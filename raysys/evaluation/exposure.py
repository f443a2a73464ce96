"""How evenly lists share out their places."""

from typing import Any

import numpy as np


def concentration(rows: np.ndarray, size: int) -> dict[str, Any]:
    """How the places of lists [owners, k] are shared among all `size` candidates, listed or not."""
    counts = np.sort(np.bincount(rows[rows >= 0], minlength=size))[::-1]
    cumulative = np.append(0, counts.cumsum() / max(1, counts.sum()))
    firsts = np.bincount(rows[:, 0][rows[:, 0] >= 0], minlength=1)
    points = np.unique(np.geomspace(1, size, 60).round().astype(int))
    return {
        "unique_first": int((firsts > 0).sum()),
        "commonest_first_share": float(firsts.max() / len(rows)),
        "gini": float((cumulative[1:] + cumulative[:-1]).mean() - 1),
        "reached": int((counts > 0).sum()),
        "size": size,
        "top_percent_share": float(cumulative[-(-size // 100)]),
        "curve": {"counts": points.tolist(), "shares": cumulative[points].tolist()},
    }
