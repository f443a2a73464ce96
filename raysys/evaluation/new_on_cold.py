"""New users on cold items: known users pass for new, with only their last likes, and are shown cold items alone."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from raysys.config.verbs import ListOptions
from raysys.data.columns import USER
from raysys.data.history import History
from raysys.evaluation.baselines import content_cosine, content_neighbours, lists_of, random_scores
from raysys.evaluation.lists import Lists, Truth
from raysys.evaluation.protocol import METRICS, MODEL, compare_systems
from raysys.evaluation.verdict import NEW_ON_COLD, SHOWN_LIKES
from raysys.index.ranked import Ranked
from raysys.platform.ranges import slices
from raysys.recommend.context import UserContext, strangers
from raysys.recommend.recommender import Recommender

MOST_USERS = 2000
BATCH = 256
BASELINES = {"random": random_scores, "content_cosine": content_cosine, "content_neighbours": content_neighbours}


def score_as_new(recommender: Recommender, known: UserContext, likes: sparse.csr_array, k: int) -> pd.DataFrame:
    """A row for each system and each of the first users who have a fitted like and held-out `likes` of cold items."""
    catalogue = recommender.catalogue
    cold, frames = catalogue.cold & catalogue.available, [pd.DataFrame(columns=[USER, "system", *METRICS])]
    likes = sparse.csr_array((likes > 0) * cold.numpy())
    likes.eliminate_zeros()
    judged = np.flatnonzero((likes.sum(1) > 0) & known.is_fitted)[:MOST_USERS]
    for batch in slices(len(judged), BATCH):
        own = judged[batch]
        truth = Truth(own.tolist(), likes[own], likes[own].sum(1))
        for system, ranked in _systems(recommender, _as_new(recommender, known.take(own)), cold, k).items():
            frames.append(pd.DataFrame({USER: own, "system": system} | truth.metrics(Lists.of([ranked]), k)))
    return pd.concat(frames, ignore_index=True)


def summarise_as_new(per_user: pd.DataFrame) -> dict[str, Any]:
    """What this adds to a `summarise`."""
    if per_user.empty:
        return {}
    return {NEW_ON_COLD: {"users": int((per_user["system"] == MODEL).sum()), **compare_systems(per_user)}}


def _as_new(recommender: Recommender, known: UserContext) -> UserContext:
    oldest_first = known.last.rows[:, :SHOWN_LIKES][:, ::-1]
    users, places = np.nonzero(oldest_first >= 0)
    news = History.named(users, [recommender.catalogue.ids[row] for row in oldest_first[users, places]])
    return UserContext.of(recommender.learned, strangers(recommender.learned, len(known)), news=news)


def _systems(recommender: Recommender, users: UserContext, cold: torch.Tensor, k: int) -> dict[str, Ranked]:
    catalogue, random = recommender.catalogue, torch.Generator().manual_seed(0)
    lists = {name: lists_of(it(catalogue, users, random), users, [cold], k)[0] for name, it in BASELINES.items()}
    return {MODEL: recommender.rank(users, ListOptions(k), cold)} | lists
