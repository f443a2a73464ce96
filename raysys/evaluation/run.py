"""Evaluating a saved model on a table of held-out interactions."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from raysys.data.columns import ITEM, SPLIT, USER, WEIGHT
from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.errors import InputError
from raysys.evaluation.metrics import interval
from raysys.evaluation.protocol import score_users, summarise
from raysys.search.merge import merge

if TYPE_CHECKING:
    from raysys.inference import Model

USERS_AT_ONCE = 1 << 16


def evaluate_model(model: "Model", rows: pd.DataFrame | None, k: int) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The results, and those of each user. `rows` are parsed interactions with signed weights."""
    if rows is not None:
        if (rows[SPLIT] != Split.TRAIN).any():
            rows = rows[rows[SPLIT] == Split.TEST]
        likes = rows.loc[rows[WEIGHT] > 0, [USER, ITEM]].drop_duplicates()
        truth = likes[~_fitted(model, likes)]
        if len(truth):
            per_user = _score(model, truth, k)
            notes = [f"Scored {len(truth):,} held-out likes of {truth[USER].nunique():,} users."]
            if len(truth) < len(likes):
                notes.append(f"Left out {len(likes) - len(truth):,} pairs that the model was fitted on.")
            results = summarise(per_user, k) | {"audience": _audiences(model, truth, k), "notes": notes}
            return {"model": model.name, "source": "table", **results}, per_user
    return _saved(model, k), None


def _saved(model: "Model", k: int) -> dict[str, Any]:
    held_out = model.manifest.outcome.held_out
    if held_out is None:
        raise InputError(
            "nothing to score: pass --interactions with test rows, or with likes that the model has not seen"
        )
    if held_out["k"] != k:
        raise InputError(
            f"this model's saved results are for k={held_out['k']}; another k needs likes that it has not seen"
        )
    notes = [
        f"No unseen likes were given, so these are the results saved during training, on a {held_out['split']} split"
        + (", before the final fit on every row." if model.settings.data.refit else ".")
    ]
    if model.manifest.imported_backbone:
        notes.append("If the imported embeddings were fitted on the held-out rows, the results are too good.")
    return {"model": model.name, "source": "saved", **held_out, "notes": notes}


def _fitted(model: "Model", likes: pd.DataFrame) -> np.ndarray:
    user, ids = pd.factorize(likes[USER])
    owned = model.shard.positions.get_indexer(ids.astype(object))
    history = Pairs.from_table(model.shard.table.take(owned[owned >= 0]))
    width = len(model.catalogue) + 1
    known = np.flatnonzero(owned >= 0)[history.user] * width + history.item + 1
    return np.isin(user * width + model.catalogue.rows(likes[ITEM].tolist()) + 1, known)


def _score(model: "Model", truth: pd.DataFrame, k: int) -> pd.DataFrame:
    user, ids = pd.factorize(truth[USER])
    matrix = model.ranker.history_matrix(user, truth[ITEM].tolist(), np.ones(len(truth)), len(ids))
    unlisted = np.bincount(user) - np.diff(matrix.indptr)
    frames = []
    for start in range(0, len(ids), USERS_AT_ONCE):
        part = slice(start, start + USERS_AT_ONCE)
        users = model.shard.look_up(list(ids[part]), len(model.catalogue))
        frames.append(score_users(model.ranker, ids[part], users, matrix[part], unlisted[part], k))
    return pd.concat(frames, ignore_index=True)


def _audiences(model: "Model", truth: pd.DataFrame, k: int) -> dict[str, Any] | None:
    """The share of each cold item's top k users who liked it, beside that of the k most active users."""
    catalogue, shard = model.catalogue, model.shard
    liked = truth.groupby(ITEM)[USER].agg(set)
    rows = catalogue.rows(liked.index.tolist())
    cold = (rows >= 0) & catalogue.cold[rows]
    if not cold.any():
        return None
    vectors = catalogue.tensors["vectors"][rows[cold]].split(256)
    found = np.concatenate([merge([shard.search(part.numpy(), k)], len(shard.rows), k).ids for part in vectors])
    pairs = Pairs.from_table(shard.table)
    activity = np.bincount(pairs.user[pairs.weight > 0], minlength=len(pairs.ids))
    most_active = set(pairs.ids[np.argsort(-activity, kind="stable")[:k]])
    hits = np.array(
        [[len(fans & set(top)), len(fans & most_active)] for fans, top in zip(liked[cold], found, strict=True)]
    )
    return {"items": len(hits), "model": interval(hits[:, 0] / k), "most_active": interval(hits[:, 1] / k)}
