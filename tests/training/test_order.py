"""A log that has each user's order, but no times."""

import numpy as np
import pandas as pd

import raysys
from raysys.data.holdout import order_holdout
from raysys.data.interactions import Split
from raysys.data.keys import user_keys
from raysys.data.pairs import Pairs
from raysys.recommend.context import strangers
from raysys.training.moments import Judged
from raysys.training.order_moments import order_moments
from raysys.training.user_sample import UserSample


def test_a_newcomer_shows_only_their_last_likes_and_the_hidden_ones_are_no_negatives(stored):
    learned, ids, length = stored.learned, pd.Index([f"user-{it}" for it in range(200)]), 14
    user, item = np.divmod(np.arange(len(ids) * length), length)
    holdout = order_holdout(np.zeros(len(learned.catalogue), bool), seed=0)
    pairs = Pairs(ids, user_keys(ids), user, item, np.ones(len(user)), np.full(len(user), Split.TRAIN), item + 1.0)
    pairs = holdout.apply(pairs)
    is_newcomer = np.bincount(pairs.user, pairs.split == Split.VALIDATION) == length
    sample = UserSample(pairs.where(is_newcomer[pairs.user]), [""] * len(ids))
    judged, random = Judged(learned.catalogue.available, 0.0), np.random.default_rng(0)
    parts = learned, sample, lambda users: strangers(learned, len(users)), holdout, judged

    seen = set()
    for moments in order_moments(*parts, 1000, random):
        pairs = moments.users.likes.toarray(), moments.allowed.of(), moments.liked.toarray()
        for shown, allowed, liked in zip(*pairs, strict=True):
            now, count = int(liked.argmax()), int(shown.sum())
            assert list(np.flatnonzero(shown)) == list(range(now - count, now))
            assert not allowed[:now].any() and allowed[now:length].all()
            seen.add((count, count < now))
    assert {(0, False), (0, True), (5, True)} <= seen and max(seen)[0] == 5


def test_what_follows_a_like_is_learned_for_known_and_new_users(local_ray, small, tmp_path):
    """Items stand in a ring, in no order of their ids, and each user walks a stretch of it."""
    random = np.random.default_rng(0)
    ring = random.permutation(60).astype(str)
    places = (random.integers(60, size=(600, 1)) + np.arange(11)) % 60
    user, position = np.divmod(np.arange(600 * 10), 10)
    log = pd.DataFrame({"user_id": user, "item_id": ring[places[:, :10]].ravel(), "position": position})
    items = pd.DataFrame({"item_id": ring, "title": "Compact tent"})
    model = raysys.train(log, items, tmp_path / "model", settings=small | {"train.epochs": 1}, quiet=True)

    assert model.manifest.outcome.held_out["split"] == "order"
    assert (model.recommend(list(map(str, range(600))), k=1)["item_id"] == ring[places[:, 10]]).mean() > 0.8
    firsts = [model.recommend_one(history=list(ring[it - 3 : it]), k=1)["item_id"][0] for it in range(3, 50)]
    assert np.mean([first in ring[it : it + 5] for it, first in enumerate(firsts, 3)]) > 0.8
