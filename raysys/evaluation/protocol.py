"""The cold, warm and overall tasks of the paper's Table 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from raysys.config.verbs import ListOptions
from raysys.data.columns import USER
from raysys.evaluation.baselines import BASELINES, BLOCK_ITEMS, TRENDING, lists_of, shared_lists
from raysys.evaluation.metrics import interval, list_metrics
from raysys.evaluation.statistics import compare
from raysys.evaluation.verdict import ALL_USERS, KNOWN_USERS, UNSEEN_USERS
from raysys.index.entries import entries_at
from raysys.index.ranked import Ranked
from raysys.platform.ranges import slices
from raysys.recommend.context import UserContext
from raysys.recommend.recommender import Recommender

MODEL = "model"
TASKS = ("cold", "warm", "overall")
METRICS = ("recall", "ndcg", "hit_rate")
GROUP = "group"
WITHOUT_HISTORY = (MODEL, "random", "popularity", "trending")  # the others give an unseen user no order at all
BATCH_PAIRS = 1 << 26  # of users and a block of items


def score_users(
    recommender: Recommender,
    ids: pd.Index,
    users: UserContext,
    truth: sparse.csr_array,
    unlisted: np.ndarray,
    k: int,
    replayed: Tensor | None = None,
) -> pd.DataFrame:
    """A row for each user, task and system, with the user's group: unseen, if none of their likes was fitted.

    `truth` [users, items] holds the held-out likes. `unlisted` [users] counts those of items that the catalogue lacks:
    they are cold, and can only be missed. In a replay, `replayed` [items] are those that have come; trending is then a
    baseline, and every user is judged overall.
    """
    cold, likes = recommender.catalogue.cold.numpy(), (truth > 0).astype(np.int64)
    wanted = {"cold": likes @ cold + unlisted, "warm": likes @ ~cold}
    has_both = (wanted["cold"] > 0) & (wanted["warm"] > 0)
    wanted["overall"] = (wanted["cold"] + wanted["warm"]) * (has_both | (replayed is not None))
    groups = np.where(users.is_fitted, KNOWN_USERS, UNSEEN_USERS)

    random, frames = torch.Generator().manual_seed(0), []
    for batch in slices(len(ids), BATCH_PAIRS // min(len(cold), BLOCK_ITEMS)):
        liked, judged = likes[batch], [np.flatnonzero(wanted[task][batch]) for task in TASKS]
        for system, lists in _systems(recommender, users.take(batch), k, random, replayed):
            for task, own, ranked in zip(TASKS, judged, lists, strict=True):
                places = batch.start + own
                hits = ((entries_at(liked, ranked.rows) > 0) & ranked.listed).numpy()[own]
                labels = {USER: ids[places], GROUP: groups[places], "task": task, "system": system}
                frames.append(pd.DataFrame(labels | list_metrics(hits, wanted[task][places], k)))
    columns = [USER, GROUP, "task", "system", *METRICS]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)


def _systems(
    recommender: Recommender, users: UserContext, k: int, random: torch.Generator, replayed: Tensor | None
) -> Iterator[tuple[str, list[Ranked]]]:
    """Each system's lists in each of the TASKS."""
    catalogue = recommender.catalogue
    available, cold = catalogue.available if replayed is None else replayed, catalogue.cold
    choices = [available & cold, available & ~cold, available]
    yield MODEL, recommender.rank_each(users, ListOptions(k), choices)
    for name, baseline in BASELINES.items():
        yield name, lists_of(baseline(catalogue, users, random), users, choices, k)
    for name, heat in TRENDING.items() if replayed is not None else ():
        yield name, shared_lists(heat(users.moment), users, choices, k)


def summarise(per_user: pd.DataFrame, k: int) -> dict[str, Any]:
    """The `tasks` of known users, and apart from them those of any `unseen_users`."""
    unseen = per_user[GROUP] == UNSEEN_USERS
    summary = {"k": k, GROUP: KNOWN_USERS, "tasks": _tasks(per_user[~unseen])}
    if unseen.any():
        rows = per_user[unseen & per_user["system"].isin(WITHOUT_HISTORY)]
        summary["unseen_users"] = {GROUP: UNSEEN_USERS, "tasks": _tasks(rows)}
    return summary


def summarise_pooled(per_user: pd.DataFrame, k: int) -> dict[str, Any]:
    """Over every user, as the papers average their test rows."""
    group = ALL_USERS if (per_user[GROUP] == UNSEEN_USERS).any() else KNOWN_USERS
    return {"k": k, GROUP: group, "tasks": _tasks(per_user)}


def compare_systems(rows: pd.DataFrame) -> dict[str, Any]:
    """From one task's rows: each system's metrics, and the model's NDCG against each baseline's."""
    scored = dict(iter(rows.groupby("system", sort=False)))
    systems = {
        system: {metric: interval(own[metric].to_numpy(float)) for metric in METRICS} for system, own in scored.items()
    }
    ndcg = {system: own["ndcg"].to_numpy(float) for system, own in scored.items()}
    versus = {system: compare(ndcg[MODEL], theirs) for system, theirs in ndcg.items() if system != MODEL}
    return {"systems": systems, "model_versus": versus}


def _tasks(per_user: pd.DataFrame) -> dict[str, Any]:
    """Each task has its number of users and, for each system and metric, a mean and its interval."""
    tasks = {}
    for task, rows in per_user.groupby("task", sort=False):
        compared = compare_systems(rows)
        versus_popularity = compared["model_versus"]["popularity"]
        tasks[task] = {"users": int(rows[USER].nunique()), **compared, "versus_popularity": versus_popularity}
    return {task: tasks[task] for task in TASKS if task in tasks}
