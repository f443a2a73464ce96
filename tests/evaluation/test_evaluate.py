import json
import math
import shutil

import numpy as np
import pandas as pd
import pytest

import raysys
from raysys.data.holdout import Holdout
from raysys.errors import InputError
from raysys.evaluation.metrics import interval
from raysys.evaluation.report import headline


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

    assert results["verdict"][0].startswith("For known and unseen users on cold items")
    assert "could not be scored, since the model does not know their 1 items. As test rows" in headline(results)
    assert results["audience"]["model"]["low"] > results["audience"]["most_active"]["high"]
    assert json.loads((tmp_path / "metrics.json").read_text()) == results
    assert results["flags"] == []
    assert (
        f"{results['tasks']['cold']['systems']['model']['recall']['mean']:.4f}"
        in (tmp_path / "report.html").read_text()
    )


def test_fitted_pairs_are_never_scored(model, shop):
    fitted, tests = shop[0].query("split == 'train'"), shop[0].query("split == 'cold_test'")
    tests = tests[tests["user_id"].isin(fitted["user_id"])]
    mixed = model.evaluate(pd.concat([fitted, tests]).drop(columns="split"))
    assert mixed["tasks"] == model.evaluate(tests)["tasks"]
    assert f"Left out {len(fitted):,} pairs" in mixed["notes"][1]
    with pytest.raises(InputError, match="nothing to score"):
        model.evaluate(fitted)


def test_every_verdict_is_against_the_baseline_with_the_highest_ndcg(model, shop, later):
    new = later[0].query("user_id.str.startswith('new')")
    results = model.evaluate(shop[0], history=new[::2], truth=new[1::2], items=later[1])
    contests = [*results["new_users"]["by_history"].values(), *results["tasks"].values()]
    for contest, sentence in zip(contests, results["verdict"], strict=False):
        ndcg = {name.replace("_", " "): it["ndcg"]["mean"] for name, it in contest["systems"].items()}
        ours, best = ndcg.pop("model"), max(ndcg, key=ndcg.get)
        assert f"the best baseline, {best} (NDCG {ours:.4f} against {ndcg[best]:.4f}" in sentence
    assert "baseline, popularity" not in results["verdict"][len(contests) - len(results["tasks"])]
    assert results["verdict"][len(contests)].startswith("For users as new, 3 likes on cold items")
    assert results["verdict"][len(contests) + 1].startswith("For the audiences of cold items")


@pytest.fixture(scope="module")
def later(shop):
    """Likes that came after training, and the catalogue by then. New items and new users are twins of earlier ones."""
    tests = shop[0][shop[0]["split"].str.endswith("test")].drop(columns="split")
    cold = shop[0].query("split == 'cold_test'")["item_id"]
    likes = tests.assign(item_id=tests["item_id"].mask(tests["item_id"].isin(cold), "new " + tests["item_id"]))
    twins = shop[1][shop[1]["item_id"].isin(cold)]
    items = pd.concat([shop[1], twins.assign(item_id="new " + twins["item_id"])])
    strangers = likes.query("user_id < 'd'").assign(user_id=lambda rows: "new " + rows["user_id"])
    return pd.concat([likes, strangers], ignore_index=True), items


def test_new_items_are_placed_and_unseen_users_are_scored_apart(model, shop, later, tmp_path):
    likes, items = later
    results = model.evaluate(likes, k=5, items=items, out=tmp_path)

    fitted = shop[0].query("split == 'train'")
    cold_items = sorted(set(items["item_id"]) - set(fitted["item_id"]))
    cold = likes[likes["item_id"].isin(cold_items)]
    known = cold["user_id"].isin(fitted["user_id"])
    for group, truth in [(results, cold[known]), (results["unseen_users"], cold[~known])]:
        lists = model.recommend(truth[["user_id"]], k=5, items=items, among=cold_items)
        found = group["tasks"]["cold"]
        assert found["users"] == truth["user_id"].nunique()
        assert [found["systems"]["model"][it]["mean"] for it in ("recall", "ndcg")] == by_the_definition(
            lists, truth, 5
        )
    systems = results["tasks"]["cold"]["systems"]
    assert systems["model"]["recall"]["low"] > systems["random"]["recall"]["high"]
    assert results["audience"]["items"] == cold.loc[known, "item_id"].nunique()
    assert results["diagnosis"]["exposure"]["size"] == len(items)
    assert results["diagnosis"]["users"] == likes.loc[likes["user_id"].isin(fitted["user_id"]), "user_id"].nunique()

    groups = pd.read_parquet(tmp_path / "users.parquet").groupby("group")["user_id"].agg(set)
    assert groups["unseen users"] == set(likes["user_id"]) - set(fitted["user_id"])
    for text in (headline(results), (tmp_path / "report.html").read_text()):
        assert "For known users on cold items" in text and "For unseen users on warm items" in text
        assert f"Placed {len(items) - len(shop[1])} new items" in text
    assert len(model.loaded.recommender.catalogue) == len(shop[1])


def test_likes_of_unknown_items_are_reported_and_not_scored_as_zeros(model, later):
    likes = later[0]
    of_new = likes["item_id"].str.startswith("new")
    results = model.evaluate(likes)
    assert list(results["tasks"]) == ["warm"]
    assert f"{of_new.sum()} of the {len(likes)} held-out likes in --interactions could not be" in headline(results)
    for table in ("interactions", "truth"):
        with pytest.raises(InputError, match=f"in --{table} could not be scored.*list those items in --items"):
            model.evaluate(**{table: likes[of_new]})


def test_a_log_that_lost_its_split_column_may_hold_validation_rows(model, shop):
    assert "too good: keep that column" in model.evaluate(shop[0].drop(columns="split"))["notes"][-1]


class TestWithoutTheFinalFit:
    @pytest.fixture(scope="class")
    @staticmethod
    def log(shop):
        return shop[0].drop(columns="split")

    @pytest.fixture(scope="class")
    @staticmethod
    def trained(local_ray, log, shop, small, tmp_path_factory):
        values = small | {"data.split": "random", "data.refit": False, "train.epochs": 1, "train.workers": 1}
        values["ranking.steps"] = 10
        return raysys.train(log, shop[1], tmp_path_factory.mktemp("once") / "model", settings=values, quiet=True)

    def test_the_training_log_is_scored_on_its_test_rows_alone(self, trained, log):
        results, saved = trained.evaluate(log), trained.evaluate()
        assert (results["source"], saved["source"]) == ("table", "saved")
        assert model_figures(results) == pytest.approx(model_figures(saved))
        assert "that training's split gives to validation" in headline(results)

    def test_no_like_of_a_user_who_came_later_is_taken_for_validation(self, trained, log):
        strangers = log.assign(user_id="new " + log["user_id"])[:500]
        assert trained.evaluate(strangers)["notes"][0].startswith("Scored 500 held-out likes")

    def test_a_released_model_is_scored_only_where_its_test_rows_are_certain(self, trained, log, tmp_path):
        folder = shutil.copytree(trained.folder, tmp_path / "model")
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["files"].pop("holdout.json", None)
        manifest.pop("checksums", None)  # format 2 had none
        (folder / "manifest.json").write_text(json.dumps(manifest))
        (folder / "holdout.json").unlink(missing_ok=True)
        results = raysys.evaluate(folder, log)
        warm = {name: it for name, it in model_figures(trained.evaluate()).items() if name.startswith("warm")}
        assert model_figures(results) == pytest.approx(warm)
        assert "does not record which of its cold items validated" in headline(results)


def model_figures(group):
    return {
        f"{name} {figure}": value
        for name, task in group["tasks"].items()
        for figure, value in [("users", task["users"]), ("ndcg", task["systems"]["model"]["ndcg"]["mean"])]
    }


def test_a_random_split_names_the_validation_pairs_of_released_models():
    """They did not save their split, so the draws must never change. These are the pairs that format 2 drew."""
    holdout = Holdout("random", np.array([0] * 59 + [1], np.int8), seed=3)
    validating = holdout.validates(np.full(60, 12345, np.uint64), np.arange(60))
    assert np.flatnonzero(validating).tolist() == [21, 49, 56, 59]


def test_the_interval_has_the_width_of_the_standard_error():
    values = np.random.default_rng(0).random(2000)
    found = interval(values)
    assert found["low"] < found["mean"] < found["high"]
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * values.std() / math.sqrt(2000), rel=0.1)
