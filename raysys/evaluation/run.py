"""Evaluating a saved model: on known users' held-out likes, on new users, or both."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from raysys.data.columns import ITEM, USER
from raysys.errors import InputError
from raysys.evaluation.diagnosis import against_popularity, diagnose, verdict
from raysys.evaluation.exposure import concentration
from raysys.evaluation.lists import Items, Lists, Truth, most_liked
from raysys.evaluation.metrics import interval
from raysys.evaluation.newcomers import evaluate_newcomers
from raysys.evaluation.protocol import score_users, summarise
from raysys.newcomers.ranker import DEPTH
from raysys.ranking.listing import Visitor
from raysys.ranking.ranker import top_k
from raysys.search.merge import merge

if TYPE_CHECKING:
    from raysys.inference import Model
    from raysys.newcomers.reranker import Reranker

ITEM_K, USER_K = 20, 10  # the two papers' list lengths
USERS_AT_ONCE = 1 << 14
DIAGNOSED_USERS = 2000
SAMPLED_ITEMS = 2000


class NewUsers(NamedTuple):
    visitors: dict[str, Visitor]
    likes: pd.DataFrame  # held out


def evaluate_model(
    model: "Model", likes: pd.DataFrame | None, new_users: NewUsers | None, k: int | None
) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The results, and those of each user. `likes` are known users' held-out pairs."""
    notes: list[str] = []
    results: dict[str, Any] = {"model": model.name, "verdict": [], "flags": [], "notes": notes}
    frames, catalogue = [], model.catalogue
    items = Items(catalogue.ids, catalogue.texts, catalogue.tensors["likes"].numpy())
    if new_users:
        truth = _truth(model, _unfitted(model, new_users.likes, notes))
        if not truth.users:
            raise InputError("the truth table has no like that the model was not fitted on")
        visitors = [new_users.visitors.get(user, Visitor()) for user in truth.users]
        spread, reranker = model.settings.ranking.spread, _reranker(model, notes)
        found, per_user = evaluate_newcomers(model.recommender, visitors, truth, items, k or USER_K, spread, reranker)
        frames.append(per_user)
        results["new_users"] = found
        for count, it in found["by_history"].items():
            results["verdict"].append(
                f"For new users with {count} likes, the model {against_popularity(it['model_versus']['popularity'])}."
            )
        _add_verdict(results, found["diagnosis"])

    k = k or ITEM_K
    if likes is not None and len(likes := _unfitted(model, likes, notes)):
        truth = _truth(model, likes)
        notes.insert(0, f"Scored {len(likes):,} held-out likes of {len(truth.users):,} users.")
        frames.append(_score(model, truth, k))
        found = _diagnose(model, truth, items, k)
        results |= {
            "source": "table",
            **summarise(frames[-1], k),
            "audience": _precision(model, likes, k),
            "diagnosis": found,
        }
    elif (held_out := model.manifest.outcome.held_out) and held_out["k"] == k:
        results |= {"source": "saved", **held_out}
        notes += _saved_notes(model, held_out["split"])
    elif not new_users:
        saved = f" (the saved results are for k={held_out['k']})" if held_out else ""
        raise InputError(
            f"nothing to score{saved}: pass --interactions with test rows, or with likes that the model has not seen"
        )
    for task, it in results.get("tasks", {}).items():
        results["verdict"].append(
            f"For known users on the {task} task, the model {against_popularity(it['versus_popularity'])}."
        )
    if "diagnosis" in results:
        _add_verdict(results, results["diagnosis"])
    results["audience_exposure"] = _audience_exposure(model, k)
    results["training"] = [epoch.model_dump() for epoch in model.manifest.outcome.epochs]
    return results, pd.concat(frames, ignore_index=True) if frames else None


def _add_verdict(results: dict[str, Any], diagnosis: dict[str, Any]) -> None:
    results["verdict"] += verdict(diagnosis)
    results["flags"] = sorted({*results["flags"], *diagnosis["flags"]})


def _saved_notes(model: "Model", split: str) -> list[str]:
    notes = [
        f"No unseen likes of known users were given: their results were saved in training, on a {split} split"
        + (", before the final fit on every row." if model.settings.data.refit else ".")
    ]
    if model.manifest.imported_backbone:
        notes.append("If the imported embeddings were fitted on the held-out rows, the results are too good.")
    return notes


def _reranker(model: "Model", notes: list[str]) -> "Reranker | None":
    from raysys.newcomers.reranker import Reranker

    if model.reranker:
        return model.reranker
    try:
        return Reranker(model.settings, None)
    except InputError as error:
        notes.append(f"The cross-encoder baseline is left out: {error}")
        return None


def _unfitted(model: "Model", likes: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    user, ids = pd.factorize(likes[USER])
    rows, fitted = model.catalogue.rows(likes[ITEM].tolist()), np.zeros(len(likes), bool)
    for start in range(0, len(ids), USERS_AT_ONCE):
        history = model.shard.look_up(ids[start : start + USERS_AT_ONCE].tolist(), len(model.catalogue)).history
        if len(part := np.flatnonzero((user // USERS_AT_ONCE == start // USERS_AT_ONCE) & (rows >= 0))):
            fitted[part] = history[user[part] - start, rows[part]] != 0
    if 0 < fitted.sum() < len(fitted):
        notes.append(f"Left out {fitted.sum():,} pairs that the model was fitted on.")
    return likes[~fitted]


def _truth(model: "Model", likes: pd.DataFrame) -> Truth:
    """Users come in a seeded random order, so that the first ones are a fair sample."""
    ids = pd.Index(np.random.default_rng(0).permutation(np.sort(likes[USER].unique().to_numpy(object))), dtype=object)
    user = ids.get_indexer(likes[USER].astype(object))
    matrix = model.ranker.history_matrix(user, likes[ITEM].tolist(), np.ones(len(likes)), len(ids))
    return Truth(ids.tolist(), matrix, np.bincount(user))


def _score(model: "Model", truth: Truth, k: int) -> pd.DataFrame:
    unlisted, frames = truth.wanted - np.diff(truth.likes.indptr), []
    for start in range(0, len(truth.users), USERS_AT_ONCE):
        part = slice(start, start + USERS_AT_ONCE)
        users = model.shard.look_up(list(truth.users[part]), len(model.catalogue))
        ids, spread = pd.Index(truth.users[part]), model.settings.ranking.spread
        frames.append(score_users(model.recommender, ids, users, truth.likes[part], unlisted[part], k, spread))
    return pd.concat(frames, ignore_index=True)


def _diagnose(model: "Model", truth: Truth, items: Items, k: int) -> dict[str, Any]:
    first, ranker, depth = slice(DIAGNOSED_USERS), model.ranker, max(k, DEPTH)
    truth = Truth(truth.users[first], truth.likes[first], truth.wanted[first])
    users = model.shard.look_up(list(truth.users), len(model.catalogue))
    parts = (users.take(batch) for batch in ranker.batches(users))
    lists = Lists.of(
        [top_k(ranker.scores(part, model.settings.ranking.spread), ranker.allowed(part), depth) for part in parts]
    )
    return diagnose(lists, most_liked(items.likes, users.history, depth), truth, items, k)


def _audiences(model: "Model", rows: np.ndarray, k: int) -> np.ndarray:
    vectors = model.catalogue.tensors["vectors"][rows].split(256)
    return np.concatenate([merge([model.shard.search(it.numpy(), k)], model.manifest.users, k).ids for it in vectors])


def _audience_exposure(model: "Model", k: int) -> dict[str, Any]:
    """Over a sample of the cold items, or of all items if few are cold."""
    available = model.catalogue.tensors["available"].numpy()
    cold = available & model.catalogue.cold
    rows = np.flatnonzero(cold if cold.sum() >= 100 else available)
    ids = _audiences(model, rows[:: 1 + len(rows) // SAMPLED_ITEMS], k)
    return concentration(pd.factorize(ids.ravel())[0].reshape(ids.shape), model.manifest.users)


def _precision(model: "Model", likes: pd.DataFrame, k: int) -> dict[str, Any] | None:
    """The share of each cold item's top k users who liked it, beside that of the k most active users."""
    liked = likes.groupby(ITEM)[USER].agg(set)
    rows = model.catalogue.rows(liked.index.tolist())
    cold = (rows >= 0) & model.catalogue.cold[rows]
    if not cold.any():
        return None
    most_active = {user for _, user in sorted(model.shard.most_active(k), key=lambda it: -it[0])[:k]}
    found = zip(liked[cold], _audiences(model, rows[cold], k), strict=True)
    hits = np.array([[len(fans & set(top)), len(fans & most_active)] for fans, top in found])
    return {"items": len(hits), "model": interval(hits[:, 0] / k), "most_active": interval(hits[:, 1] / k)}
