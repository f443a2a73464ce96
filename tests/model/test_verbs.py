import compileall
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import raysys
from raysys.errors import InputError
from tests.processes import ROOT

USERS = ["music-fan-2", "stranger"]
NEW = pd.DataFrame({"item_id": ["new-tent", "new-guitar"], "title": ["Compact tent", "Vintage guitar"]})


def topic(ids):
    return ids.str.removeprefix("new-").str.split("-").str[0].replace({"tent": "camping", "guitar": "music"})


def test_an_audience_has_the_planted_taste_and_sums_to_one(model):
    everyone = model.audience(NEW, k=10_000)
    assert everyone.groupby("item_id").size().tolist() == [301, 301]
    np.testing.assert_allclose(everyone.groupby("item_id")["score"].sum(), 1, rtol=1e-4)
    top = model.audience(NEW, k=10)
    assert list(top) == ["item_id", "rank", "user_id", "score"]
    assert top["rank"].tolist() == [*range(1, 11)] * 2
    assert (topic(top["user_id"]) == topic(top["item_id"])).mean() >= 0.8


def test_excluded_users_are_replaced(model):
    users = model.audience(["Compact tent"], k=5)["user_id"].tolist()
    assert model.audience(["Compact tent"], k=3, exclude=users[:2])["user_id"].tolist() == users[2:]


def test_lists_are_full_and_leave_out_only_fitted_items(model, shop):
    interactions, items = shop
    user = "music-fan-2"
    fitted = interactions.query("user_id == @user and split == 'train'")["item_id"]
    everything = model.recommend([user], k=1000)
    assert set(everything["item_id"]) == set(items["item_id"]) - set(fitted)
    assert everything["score"].is_monotonic_decreasing

    worst = everything["item_id"][-7:].tolist()
    assert model.recommend([user], k=5, among=[*worst, *fitted, "no such item"])["item_id"].tolist() == worst[:5]
    assert model.recommend([user], among=fitted.tolist()).empty
    assert model.recommend([user], k=3, among=worst, exclude=worst[:2])["item_id"].tolist() == worst[2:5]


def test_a_new_item_scores_like_its_twin_in_the_catalogue_and_moves_nothing(model, shop):
    cold = shop[0].query("split == 'cold_test'")["item_id"].iloc[0]
    twin = shop[1].query("item_id == @cold").assign(item_id="twin")
    users = ["music-fan-2", "pets-fan-6", "stranger"]
    before, after = (
        model.recommend(users, k=1000, items=items).set_index(["item_id", "user_id"])["score"] for items in (None, twin)
    )
    np.testing.assert_allclose(after[before.index], before, atol=1e-5)
    # Equal titles tie as neighbours, so the twin's may be another choice among them.
    np.testing.assert_allclose(after["twin"][users], after[cold][users], atol=0.05)


def test_a_cold_items_new_text_replaces_the_old(model, shop):
    cold = shop[0].query("split == 'cold_test' and not item_id.str.startswith('music')")["item_id"].iloc[0]
    items = shop[1].assign(title=shop[1]["title"].mask(shop[1]["item_id"] == cold, "Vintage guitar"))
    before, after = (model.recommend(["music-fan-2"], among=[cold], items=table) for table in (None, items))
    assert len(after) == 1
    assert after["score"].item() > before["score"].item()


def test_unknown_users_follow_their_history_or_popularity(model, shop):
    liked = ["pets-item-6", "pets-item-14", "pets-item-22", "pets-item-30"]
    history = pd.DataFrame({"user_id": "stranger", "item_id": [*liked, "music-item-2"], "rating": [5, 5, 4, 5, 1]})
    lists = dict(list(model.recommend(["stranger", "blank"], k=10, history=history).groupby("user_id")["item_id"]))
    assert (topic(lists["stranger"]) == "pets").mean() >= 0.8
    assert not set(lists["stranger"]) & set(history["item_id"])
    likes = shop[0].query("split == 'train'")["item_id"].value_counts()
    assert likes.reindex(lists["blank"], fill_value=0).mean() > likes.quantile(0.8)


def test_embeddings_land_among_the_items_of_their_topic(model):
    catalogue = model.loaded.catalogue
    warm = catalogue.columns.embeddings.base[~catalogue.cold].numpy()
    found = np.stack(model.embed(NEW)["embedding"])
    nearest = (found @ (warm / np.linalg.norm(warm, axis=1, keepdims=True)).T).argmax(1)
    assert topic(pd.Series(np.array(catalogue.ids)[~catalogue.cold.numpy()][nearest])).tolist() == ["camping", "music"]


@pytest.mark.parametrize(
    ("items", "k", "message"),
    [
        (NEW, 0, "k must be at least 1"),
        (NEW[:0], 5, "empty"),
        (NEW.rename(columns={"title": "name"}), 5, "no 'title' column"),
        (NEW.assign(title=["tent", " "]), 5, "row 2: item 'new-guitar' has no text"),
    ],
)
def test_bad_input(model, items, k, message):
    with pytest.raises(InputError, match=message):
        model.audience(items, k)


def test_a_model_is_portable_and_a_damaged_one_is_refused(model, tmp_path):
    copy = shutil.copytree(model.folder, tmp_path / "copy")
    assert {path.suffix for path in copy.rglob("*.*")} == {".arrow", ".json", ".safetensors"}
    pd.testing.assert_frame_equal(raysys.load(copy).audience(NEW), model.audience(NEW))
    part = next((copy / "users").glob("*.safetensors"))
    part.write_bytes(part.read_bytes()[:-999] + bytes(999))
    with pytest.raises(InputError, match=f"{part.name} is damaged"):
        raysys.load(copy)
    part.write_bytes(part.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"{part.name} is missing or incomplete"):
        raysys.load(copy)


def test_python_without_assertions_gives_the_same_list(model, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    code = (
        "import raysys, sys; print(*raysys.load(sys.argv[1]).recommend(['stranger'], 500, items=sys.argv[2]).item_id)"
    )
    # As `python -O` would run it, which would first compile every library anew.
    package = shutil.copytree(ROOT / "raysys", tmp_path / "raysys", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, quiet=1, legacy=True, optimize=1)
    for source in package.rglob("*.py"):
        source.unlink()
    command = [sys.executable, "-c", f"{code}; assert raysys.__file__.endswith('.pyc')", model.folder, "new.csv"]
    found = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert set(found.split()) == set(model.recommend(["stranger"], 500, items=NEW)["item_id"])


def test_where_filters_on_trained_and_added_attributes(model, shop):
    south = shop[1].query("region == 'south'")
    pd.testing.assert_frame_equal(
        model.recommend(USERS, 5, where="region=south"), model.recommend(USERS, 5, among=south)
    )
    new = NEW.assign(sizes=[["S", "M, tall"], ["M"]], expires_at=["2100-01-01", None])
    assert model.recommend(USERS[:1], items=new, where={"sizes": "M"})["item_id"].tolist() == ["new-guitar"]
    assert model.recommend(USERS[:1], items=new.assign(expires_at=[1e9, 5e9]), among=NEW)["item_id"].tolist() == [
        "new-guitar"
    ]
    with pytest.raises(InputError, match="no item has the attribute 'sizes'"):
        model.recommend(USERS, where="sizes=M")


def test_actors_give_the_same_results_as_one_process(model, shop):
    with raysys.distribute(model.folder, 2) as spread:
        pd.testing.assert_frame_equal(
            spread.audience(NEW, exclude=USERS), model.audience(NEW, exclude=USERS), rtol=1e-4
        )
        pd.testing.assert_frame_equal(*(it.recommend(USERS, items=NEW) for it in (spread, model)), atol=1e-4)
        for verb, given in (("similar", NEW), ("search", pd.DataFrame({"text": "compact", "user_id": USERS}))):
            pd.testing.assert_frame_equal(*(getattr(it, verb)(given) for it in (spread, model)), atol=1e-4)
        assert spread.evaluate(shop[0])["audience"] == model.evaluate(shop[0])["audience"]
        with pytest.raises(InputError, match="no item has the attribute"):
            spread.recommend(USERS, where="sizes=M")
