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
from raysys.ranking.listing import Visitor
from raysys.ranking.ranker import Ranker, top_k
from raysys.ranking.recommender import Recommender
from raysys.ranking.signals import likes_of
from raysys.search.shard import Users

MODEL = "model"
TASKS = ("cold", "warm", "overall")
METRICS = ("recall", "ndcg", "hit_rate")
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
    """A row for each user, task and system.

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
        for system, scores in _systems(ranker, part, spread, random):
            for task in TASKS:
                who = np.flatnonzero(wanted[task][batch])
                hits = np.concatenate(
                    [hits_of(scores[few], allowed[few] & candidates[task], liked[few], k) for few in _pieces(who)]
                )
                if system == MODEL and len(new := np.flatnonzero(likes_of(part.history[who]).sum(1) == 0)):
                    # A user with no fitted like gets a newcomer's list.
                    lists = recommender.recommend(
                        part.take(who[new]), [Visitor()] * len(new), k, candidates[task], spread
                    )
                    for place, listing in zip(new, lists, strict=True):
                        found = liked[who[place]].numpy()[ranker.catalogue.rows(listing.ids)]
                        hits[place] = np.pad(found, (0, hits.shape[1] - len(found)))
                metrics = list_metrics(hits, wanted[task][batch[who]], k)
                frames.append(pd.DataFrame({USER: ids[batch[who]], "task": task, "system": system, **metrics}))
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=[USER, "task", "system", *METRICS])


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
    """`tasks[task]` has its number of users and, for each system and metric, a mean and its interval."""
    tasks = {}
    for task, rows in per_user.groupby("task", sort=False):
        systems = {
            system: {metric: interval(scored[metric].to_numpy(float)) for metric in METRICS}
            for system, scored in rows.groupby("system", sort=False)
        }
        ours, popular = (rows.loc[rows["system"] == it, "ndcg"].to_numpy(float) for it in (MODEL, "popularity"))
        tasks[task] = {
            "users": int(rows[USER].nunique()),
            "systems": systems,
            "versus_popularity": compare(ours, popular),
        }
    return {"k": k, "tasks": {task: tasks[task] for task in TASKS if task in tasks}}
