"""Scoring a recommender on a replay, beside the baselines."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from raysys.data.columns import USER
from raysys.evaluation.baselines import TRENDING
from raysys.evaluation.protocol import GROUP, METRICS, score_users
from raysys.evaluation.replay import Window
from raysys.recommend.recommender import Recommender

WINDOWS = 40


def score_windows(recommender: Recommender, windows: Iterable[Window], ids: pd.Index, k: int) -> pd.DataFrame:
    """`score_users` for each window, on what its users like for the first time. `ids` are by the users' numbers."""
    frames = []
    for window in windows:
        users = window.context(recommender.learned)
        first_likes = window.liked - window.liked * (users.history != 0)
        unlisted = np.zeros(len(users), int)
        frames.append(score_users(recommender, ids[window.users], users, first_likes, unlisted, k, window.available))
    return pd.concat(frames) if frames else pd.DataFrame(columns=[USER, GROUP, "task", "system", *METRICS])


def by_user(lists: pd.DataFrame) -> pd.DataFrame:
    """Each user's mean over their lists, since users and not lists are independent.

    Of trending's settings only the best on these very lists stays, which favours it.
    """
    means = lists.groupby([USER, GROUP, "task", "system"], sort=False, as_index=False)[list(METRICS)].mean()
    is_trending = means["system"].isin(TRENDING)
    if not is_trending.any():
        return means
    best = means[is_trending & (means["task"] == "overall")].groupby("system")["ndcg"].mean().idxmax()
    return means[~is_trending | (means["system"] == best)].replace({"system": {best: "trending"}})
