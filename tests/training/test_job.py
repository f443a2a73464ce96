import numpy as np
import pandas as pd
import pytest
import torch

import raysys
from raysys.errors import InputError

USERS = ["music-fan-2", "pets-fan-6", "camping-fan-8"]


def test_validation_picks_the_epoch_and_workers_split_the_users(model):
    outcome = model.manifest.outcome
    losses = [epoch.validation_loss for epoch in outcome.epochs]
    assert outcome.best_epoch == 1 + np.argmin(losses)
    assert {epoch.items for epoch in outcome.epochs} == {int((~model.loaded.catalogue.cold).sum())}
    assert [worker.users for worker in outcome.workers] == [150, 151]
    assert [path.name for path in model.folder.parent.glob("*model*")] == ["model"]


def test_test_rows_change_nothing(model, shop, small, tmp_path):
    interactions, items = shop
    blind = interactions[~interactions["split"].str.endswith("test")]
    again = raysys.train(blind, items, tmp_path / "model", settings=small | {"train.workers": 2}, quiet=True)
    for name in model.manifest.files:
        assert (again.folder / name).read_bytes() == (model.folder / name).read_bytes(), name


def test_without_a_split_every_row_is_learned_and_none_is_scored(local_ray, shop, small, tmp_path):
    interactions, items = shop[0].drop(columns="split"), shop[1]
    disliked = pd.DataFrame({"user_id": "music-fan-2", "item_id": ["disliked"], "rating": 2})
    log = pd.concat([interactions.assign(rating=5), disliked])
    items = pd.concat([items, pd.DataFrame({"item_id": ["disliked", "blank"], "title": ["Vintage guitar", None]})])
    items.loc[items["item_id"] == "pets-item-6", "title"] = None
    values = {"data.split": "time", "vocabulary.precision": "float16", "train.negatives": 64, "train.workers": 2}
    values["ranking.steps"] = 30
    trained = raysys.train(log, items, tmp_path / "model", settings=small | values, quiet=True)

    assert trained.loaded.catalogue.columns.likes.base.sum() == len(interactions)
    listed = set(trained.recommend(["music-fan-2"], k=1000)["item_id"])
    assert listed == set(shop[1]["item_id"]) - set(interactions.query("user_id == 'music-fan-2'")["item_id"])
    assert trained.settings.train.softmax == "sampled"
    results = trained.evaluate(log)
    assert (results["source"], results["split"]) == ("saved", "time")
    assert "before the final fit" in results["notes"][0]
    cold = results["tasks"]["cold"]["systems"]
    assert cold["model"]["ndcg"]["mean"] > cold["random"]["ndcg"]["high"]


def test_the_paper_preset_on_a_causal_model(local_ray, shop, tiny, tmp_path):
    values = {
        "encoder.model": tiny["llama"],
        "data.text_columns": ["title"],
        "vocabulary": {"width": 16, "teacher": {"steps": 60}},
        "backbone": {"kind": "ngcf", "width": 16, "steps": 60},
        "train": {
            "workers": 2,
            "zero_stage": 3,
            "precision": "bfloat16",
            "epochs": 6,
            "batch_size": 16,
            "learning_rate": 5e-3,
        },
        "train.device": "cpu",
        "cold.sampling": "sample",
        "ranking.steps": 100,
    }
    trained = raysys.train(*shop, tmp_path / "model", config="paper", settings=values, quiet=True)
    cold = trained.evaluate(shop[0], k=5)["tasks"]["cold"]["systems"]
    assert cold["model"]["recall"]["low"] > cold["random"]["recall"]["high"]

    newcomer = trained.recommend(
        ["stranger"], k=5, history=pd.DataFrame({"user_id": "stranger", "item_id": ["pets-item-6", "pets-item-14"]})
    )
    assert newcomer["item_id"].str.startswith("pets").mean() >= 0.6

    top = trained.recommend(USERS[:1], k=1).iloc[0]
    user = trained.loaded.shard.look_up(USERS[:1]).embeddings[0]
    item = trained.loaded.catalogue.columns.embeddings.base[trained.loaded.catalogue.rows([top["item_id"]])[0]]
    assert top["score"] == pytest.approx(float(item @ torch.tensor(user)), rel=1e-4)


def test_the_best_preset_reads_both_encoders_and_places_new_items_as_it_did_cold_ones(
    local_ray, shop, small, tiny, tmp_path
):
    values = small | {"profiles.model": tiny["gpt2"], "ranking.steps": 4, "train.epochs": 2, "train.workers": 1}
    trained = raysys.train(*shop, tmp_path / "model", config="best", settings=values, quiet=True)
    catalogue = trained.loaded.catalogue
    cold = catalogue.cold.nonzero()[:5, 0]
    texts = [catalogue.texts[row] for row in cold]
    features, vectors = trained.loaded.network(texts)
    assert features.shape[1] == catalogue.columns.features.base.shape[1] + catalogue.columns.meaning.base.shape[1]
    np.testing.assert_allclose(vectors, catalogue.columns.vectors.base[cold], atol=1e-3)
    embedded = trained.embed(pd.DataFrame({"item_id": list("abcde"), "title": texts}))
    np.testing.assert_allclose(np.stack(embedded["embedding"]), catalogue.columns.embeddings.base[cold], atol=1e-3)


def test_a_folder_that_is_not_a_model_is_refused_before_training(shop, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a model folder"):
        raysys.train(*shop, tmp_path)


def test_without_a_log_what_needs_one_is_refused_and_no_trained_model_is_replaced(stored, shop, tmp_path):
    with pytest.raises(InputError, match=r"rerank\.enabled needs a log"):
        raysys.train(items=shop[1], out=tmp_path / "model", config="rerank")
    with pytest.raises(InputError, match="would replace one with users"):
        raysys.train(items=shop[1], out=stored.saved.folder)
