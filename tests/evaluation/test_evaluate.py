import json
import math

import numpy as np
import pandas as pd
import pytest

from raysys.errors import InputError
from raysys.evaluation.metrics import interval


def by_the_definition(lists, truth, k):
    recalls, ndcgs = [], []
    for user, liked in truth.groupby("user_id")["item_id"].agg(set).items():
        ranks = lists.loc[(lists["user_id"] == user) & lists["item_id"].isin(liked), "rank"]
        recalls.append(len(ranks) / len(liked))
        ideal = sum(1 / math.log2(rank + 1) for rank in range(1, min(k, len(liked)) + 1))
        ndcgs.append(sum(1 / math.log2(rank + 1) for rank in ranks) / ideal)
    return pytest.approx([np.mean(recalls), np.mean(ndcgs)])


def test_figures_are_those_of_the_recommended_lists(model, shop, tmp_path):
    strays = pd.DataFrame({"user_id": ["stranger", "music-fan-2"], "item_id": ["pets-item-6", "unlisted"]})
    interactions = pd.concat([shop[0], strays.assign(split=["warm_test", "cold_test"])])
    results = model.evaluate(interactions, k=5, out=tmp_path)

    warm_items = set(interactions.query("split == 'train'")["item_id"])
    tests = interactions[interactions["split"].str.endswith("test")]
    warm, cold = tests[tests["item_id"].isin(warm_items)], tests[~tests["item_id"].isin(warm_items)]
    both = tests[tests["user_id"].isin(set(warm["user_id"]) & set(cold["user_id"]))]
    cold_items = sorted(set(shop[1]["item_id"]) - warm_items)
    for task, truth, among in [("cold", cold, cold_items), ("warm", warm, sorted(warm_items)), ("overall", both, None)]:
        lists = model.recommend(truth[["user_id"]], k=5, among=among)
        systems = results["tasks"][task]["systems"]
        assert [systems["model"][metric]["mean"] for metric in ("recall", "ndcg")] == by_the_definition(lists, truth, 5)
        assert systems["model"]["recall"]["low"] > systems["random"]["recall"]["high"]
        assert set(systems) == {"model", "random", "popularity", "content_neighbours", "deepmusic"}

    assert results["audience"]["model"]["low"] > results["audience"]["most_active"]["high"]
    assert json.loads((tmp_path / "metrics.json").read_text()) == results
    assert results["flags"] == []
    assert (
        f"{results['tasks']['cold']['systems']['model']['recall']['mean']:.4f}"
        in (tmp_path / "report.html").read_text()
    )


def test_fitted_pairs_are_never_scored(model, shop):
    fitted, tests = shop[0].query("split == 'train'"), shop[0].query("split == 'cold_test'")
    mixed = model.evaluate(pd.concat([fitted, tests]).drop(columns="split"))
    assert mixed["tasks"] == model.evaluate(tests)["tasks"]
    assert f"Left out {len(fitted):,} pairs" in mixed["notes"][1]
    with pytest.raises(InputError, match="nothing to score"):
        model.evaluate(fitted)


def test_the_interval_has_the_width_of_the_standard_error():
    values = np.random.default_rng(0).random(2000)
    found = interval(values)
    assert found["low"] < found["mean"] < found["high"]
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * values.std() / math.sqrt(2000), rel=0.1)
