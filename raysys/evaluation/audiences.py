"""Evaluating the users whom a model finds for its cold items."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from raysys.data.columns import ITEM, USER
from raysys.evaluation.exposure import concentration
from raysys.evaluation.metrics import interval
from raysys.evaluation.statistics import compare
from raysys.ranking.catalogue import Catalogue
from raysys.search.merge import merge

if TYPE_CHECKING:
    from raysys.inference import Model

SAMPLED_ITEMS = 2000


def _audiences(model: "Model", catalogue: Catalogue, rows: np.ndarray, k: int) -> np.ndarray:
    vectors = catalogue.tensors["vectors"][rows].split(256)
    return np.concatenate([merge([model.shard.search(it.numpy(), k)], model.manifest.users, k).ids for it in vectors])


def audience_exposure(model: "Model", catalogue: Catalogue, k: int) -> dict[str, Any]:
    """Over a sample of the cold items, or of all items if few are cold."""
    available = catalogue.tensors["available"].numpy()
    cold = available & catalogue.cold
    rows = np.flatnonzero(cold if cold.sum() >= 100 else available)
    ids = _audiences(model, catalogue, rows[:: 1 + len(rows) // SAMPLED_ITEMS], k)
    return concentration(pd.factorize(ids.ravel())[0].reshape(ids.shape), model.manifest.users)


def audience_precision(model: "Model", catalogue: Catalogue, likes: pd.DataFrame, k: int) -> dict[str, Any] | None:
    """The share of each cold item's top k users who liked it, beside that of the k most active users."""
    liked = likes.groupby(ITEM)[USER].agg(set)
    rows = catalogue.rows(liked.index.tolist())
    cold = (rows >= 0) & catalogue.cold[rows]
    if not cold.any():
        return None
    most_active = {user for _, user in sorted(model.shard.most_active(k), key=lambda it: -it[0])[:k]}
    found = zip(liked[cold], _audiences(model, catalogue, rows[cold], k), strict=True)
    ours, theirs = np.array([[len(fans & set(top)), len(fans & most_active)] for fans, top in found]).T / k
    return {
        "items": len(ours),
        "model": interval(ours),
        "most_active": interval(theirs),
        "model_versus": {"most_active_users": compare(ours, theirs)},
    }
