"""Evaluating the users whom a model finds for its cold items."""

from typing import Any

import numpy as np
import pandas as pd

from raysys.audience.merge import merge
from raysys.data.columns import ITEM, USER
from raysys.evaluation.exposure import concentration
from raysys.evaluation.metrics import interval
from raysys.evaluation.statistics import compare
from raysys.items.catalogue import Catalogue
from raysys.model.loaded import LoadedModel

SAMPLED_ITEMS = 2000


def _audiences(model: LoadedModel, catalogue: Catalogue, rows: np.ndarray, k: int) -> np.ndarray:
    vectors = catalogue.columns.vectors.gather(rows).split(256)
    return np.concatenate([merge([model.shard.search(it.numpy(), k)], model.manifest.users, k).ids for it in vectors])


def audience_exposure(model: LoadedModel, catalogue: Catalogue, k: int) -> dict[str, Any]:
    """Over a sample of the cold items, or of all items if few are cold."""
    available = catalogue.available.numpy()
    cold = available & catalogue.cold.numpy()
    rows = np.flatnonzero(cold if cold.sum() >= 100 else available)
    ids = _audiences(model, catalogue, rows[:: 1 + len(rows) // SAMPLED_ITEMS], k)
    return concentration(pd.factorize(ids.ravel())[0].reshape(ids.shape), model.manifest.users)


def audience_precision(model: LoadedModel, catalogue: Catalogue, likes: pd.DataFrame, k: int) -> dict[str, Any] | None:
    """The share of each cold item's top k users who liked it, beside that of the k most active users."""
    liked = likes.groupby(ITEM)[USER].agg(set)
    rows = catalogue.rows(liked.index.tolist())
    cold = (rows >= 0) & catalogue.cold.numpy()[rows]
    if not cold.any():
        return None
    most_active = {user for _, user in sorted(model.shard.most_active(k), key=lambda it: -it[0])[:k]}
    audiences = _audiences(model, catalogue, rows[cold], k)
    ours = np.array([len(likers & set(top)) for likers, top in zip(liked[cold], audiences, strict=True)]) / k
    theirs = np.array([len(likers & most_active) for likers in liked[cold]]) / k
    return {
        "items": len(ours),
        "model": interval(ours),
        "most_active": interval(theirs),
        "model_versus": {"most_active_users": compare(ours, theirs)},
    }
