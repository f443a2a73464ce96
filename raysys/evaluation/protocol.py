"""The cold, warm and overall tasks of the paper's Table 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.columns import USER
from raysys.evaluation.baselines import BASELINES
from raysys.evaluation.metrics import interval, list_metrics
from raysys.evaluation.statistics import compare
from raysys.evaluation.verdict import ALL_USERS, KNOWN_USERS, UNSEEN_USERS
from raysys.ranking.listing import Visitor
from raysys.ranking.ranker import Ranker, top_k
from raysys.ranking.recommender import Recommender
from raysys.ranking.signals import likes_of
from raysys.search.shard import Users

MODEL = "model"
TASKS = ("cold", "warm", "overall")
METRICS = ("recall", "ndcg", "hit_rate")
GROUP = "group"
WITHOUT_HISTORY = (MODEL, "random", "popularity")  # the others give an unseen user no order at all
BATCH_PAIRS = 1 << 26


def score_users(
    recommender: Recommender,
    ids: pd.Index,
    users: Users,
    truth: sparse.csr_array,
    unlisted: np.ndarray,
    k: int,
    spread: float,
) -> pd.DataFrame:
    """A row for each user, task and system, with the user's group: unseen, if none of their likes was fitted.

    `truth` [users, items] holds the held-out likes. `unlisted` [users] counts those of items that the catalogue lacks:
    they are cold, and can only be missed.
    """
    ranker = recommender.ranker
    cold = torch.from_numpy(ranker.catalogue.cold)
    candidates = {"cold": cold, "warm": ~cold, "overall": torch.ones_like(cold)}
    likes = (truth > 0).astype(np.int64)
    wanted = {"cold": likes @ cold.numpy() + unlisted, "warm": likes @ ~cold.numpy()}
    wanted["overall"] = (wanted["cold"] + wanted["warm"]) * (wanted["cold"] > 0) * (wanted["warm"] > 0)

    random, step, frames = torch.Generator().manual_seed(0), max(1, BATCH_PAIRS // len(cold)), []
    for start in range(0, len(ids), step):
        batch = np.arange(start, min(start + step, len(ids)))
        part = users.take(batch)
        allowed, liked = ranker.allowed(part), torch.from_numpy(likes[batch].astype(bool).toarray())
        unseen = likes_of(part.history).sum(1) == 0
        group = np.where(unseen, UNSEEN_USERS, KNOWN_USERS)
        for system, scores in _systems(ranker, part, spread, random):
            for task in TASKS:
                who = np.flatnonzero(wanted[task][batch])
                hits = np.concatenate(
                    [hits_of(scores[few], allowed[few] & candidates[task], liked[few], k) for few in _pieces(who)]
                )
                if system == MODEL and len(new := np.flatnonzero(unseen[who])):
                    # A user with no fitted like gets a newcomer's list.
                    lists = recommender.recommend(
                        part.take(who[new]), [Visitor()] * len(new), k, candidates[task], spread
                    )
                    for place, listing in zip(new, lists, strict=True):
                        found = liked[who[place]].numpy()[ranker.catalogue.rows(listing.ids)]
                        hits[place] = np.pad(found, (0, hits.shape[1] - len(found)))
                metrics = list_metrics(hits, wanted[task][batch[who]], k)
                labels = {USER: ids[batch[who]], GROUP: group[who], "task": task, "system": system}
                frames.append(pd.DataFrame(labels | metrics))
    columns = [USER, GROUP, "task", "system", *METRICS]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=columns)


def _pieces(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // 64)


def hits_of(scores: Tensor, allowed: Tensor, liked: Tensor, k: int) -> np.ndarray:
    ranked = top_k(scores, allowed, k)
    return (liked.gather(1, ranked.rows) & (ranked.scores > -torch.inf)).numpy()


def _systems(ranker: Ranker, users: Users, spread: float, random: torch.Generator) -> Iterator[tuple[str, Tensor]]:
    yield MODEL, torch.cat([ranker.scores(users.take(batch), spread) for batch in ranker.batches(users)])
    for name, baseline in BASELINES.items():
        yield name, baseline(ranker.catalogue, users, random)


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


def _tasks(per_user: pd.DataFrame) -> dict[str, Any]:
    """Each task has its number of users and, for each system and metric, a mean and its interval."""
    tasks = {}
    for task, rows in per_user.groupby("task", sort=False):
        scored = dict(iter(rows.groupby("system", sort=False)))
        systems = {
            system: {metric: interval(own[metric].to_numpy(float)) for metric in METRICS}
            for system, own in scored.items()
        }
        ndcg = {system: own["ndcg"].to_numpy(float) for system, own in scored.items()}
        versus = {system: compare(ndcg[MODEL], theirs) for system, theirs in ndcg.items() if system != MODEL}
        tasks[task] = {
            "users": int(rows[USER].nunique()),
            "systems": systems,
            "model_versus": versus,
            "versus_popularity": versus["popularity"],
        }
    return {task: tasks[task] for task in TASKS if task in tasks}
