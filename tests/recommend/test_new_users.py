import httpx
import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file

import raysys
from raysys.data.generated import TOPICS, generate
from raysys.evaluation.exposure import concentration

CLUBS = dict(zip(TOPICS, range(10, 18), strict=True))


def topics(lists):
    return lists["item_id"].str.split("-").str[0]


def profiles_of(users):
    return pd.DataFrame({"user_id": users, "club": [CLUBS[user.split("-")[0]] for user in users]})


def test_free_text_steers_a_model_trained_without_profiles(model):
    users = pd.DataFrame({"user_id": ["a", "b"], "profile": ["guitar , violin and piano", "tent , rucksack"]})
    found = topics(model.recommend(users, k=5)).to_numpy().reshape(2, 5)
    assert (found == [["music"], ["camping"]]).mean() >= 0.8


def test_a_mixed_batch_equals_its_users_alone_and_names_the_evidence(model):
    users = pd.DataFrame(
        {
            "user_id": ["blank", "music-fan-2", "both", "pets-fan-6", "busy"],
            "profile": [None, "tent", "tent", None, None],
        }
    )
    history = pd.DataFrame(
        {
            "user_id": ["both", "pets-fan-6", *["busy"] * 12],
            "item_id": ["pets-item-6", "music-item-2", *model.loaded.catalogue.ids[:12]],
        }
    )
    together = model.recommend(users, k=4, history=history)
    assert together["evidence"][::4].tolist() == [
        "popularity",
        "fitted+profile",
        "history+profile",
        "fitted+history",
        "history",
    ]
    alone = pd.concat(
        [model.recommend(users[row : row + 1], k=4, history=history) for row in range(5)], ignore_index=True
    )
    pd.testing.assert_frame_equal(together, alone, atol=1e-4)
    own = alone[8:12].set_index("item_id")["score"]
    one = model.recommend_one("both", 4, profile="tent", history=["pets-item-6"], among=own.index.tolist())
    # Events in `history` also count in the items' popularity, which moves scores a little.
    assert one.set_index("item_id")["score"].to_dict() == pytest.approx(own.to_dict(), abs=0.2)


def test_new_users_get_new_items_and_full_filtered_lists(model):
    user = pd.DataFrame({"user_id": ["a"], "profile": "Vintage guitar"})
    new = pd.DataFrame({"item_id": ["new-guitar", "new-tent"], "title": ["Vintage guitar", "Compact tent"]})
    assert model.recommend(user, items=new, among=new)["item_id"].tolist() == ["new-guitar", "new-tent"]
    assert len(model.recommend(user, k=1000, items=new)) == 242


def test_spread_evens_out_exposure(model):
    users, warm = (
        model.loaded.shard.ids(),
        np.array(model.loaded.catalogue.ids)[~model.loaded.catalogue.cold.numpy()].tolist(),
    )
    rows = (
        model.loaded.catalogue.rows(model.recommend(users, k=5, among=warm, spread=it)["item_id"].tolist())
        for it in (0, 0.3)
    )
    narrow, wide = (concentration(it.reshape(-1, 5), 240)["gini"] for it in rows)
    assert wide < narrow - 0.02


class TestRerankPreset:
    @pytest.fixture(scope="class")
    @staticmethod
    def data():
        interactions, items = generate(users=560, items=240, likes=16, seed=3)
        interactions = interactions.drop_duplicates(["user_id", "item_id"]).sample(frac=1, random_state=0)
        new = interactions["user_id"].str.split("-").str[-1].astype(int) >= 480
        first = interactions[new].groupby("user_id").cumcount() < 3
        later = interactions[new].drop(columns="timestamp")
        return interactions[~new].drop(columns="timestamp"), items, later[first], later[~first]

    @pytest.fixture(scope="class")
    @staticmethod
    def trained(local_ray, data, small, tmp_path_factory):
        values = small | {"train.workers": 2, "train.epochs": 1, "rerank.steps": 10, "rerank.users": 300}
        out, users = tmp_path_factory.mktemp("rerank") / "model", profiles_of(data[0]["user_id"].unique())
        return raysys.train(*data[:2], out, users=users, config="rerank", settings=values, quiet=True)

    def test_attributes_alone_find_the_taste(self, trained):
        lists = trained.recommend(profiles_of(["pets-new", "music-new"]), k=5)
        assert (topics(lists) == lists["user_id"].str.split("-").str[0]).mean() >= 0.8

    def test_the_reranker_was_tuned_and_validation_chose_its_pool(self, trained):
        weights = load_file(trained.folder / "reranker.safetensors")
        assert any("lora_B" in name and tensor.any() for name, tensor in weights.items())
        pools = trained.manifest.outcome.pools
        assert trained.loaded.reranker.calibration.pool == max([10, 20, 40], key=pools.get)

    def test_the_report_scores_the_recommended_lists(self, trained, data):
        _, _, history, truth = data
        users = profiles_of(truth["user_id"].unique())
        results = trained.evaluate(users=users, history=history, truth=truth)
        assert results["flags"] in ([], ["uninformative_reranker"])  # its weights are random
        for found in results["new_users"]["by_history"].values():
            assert found["model_versus"]["popularity"]["difference"]["low"] > 0
        for count, found in results["new_users"]["by_history"].items():
            # One at a time, since in a batch each user's events move the others' scores.
            shown = history.groupby("user_id").tail(int(count)).groupby("user_id")["item_id"].agg(list)
            lists = pd.concat(
                trained.recommend_one(user, 10, profile=f"club: {club}", history=shown.get(user, []))
                for user, club in zip(users["user_id"], users["club"], strict=True)
            )
            hit_rate = lists.merge(truth)["user_id"].nunique() / len(users)
            assert found["systems"]["model"]["hit_rate"]["mean"] == pytest.approx(hit_rate)
            assert {"random", "popularity", "embedding_cosine", "candidates_only", "cross_encoder_rerank"} < {
                *found["systems"]
            }

    def test_http_reranks_in_its_own_deployment_as_python_does(self, trained):
        from ray import serve

        with raysys.serve(trained.folder, port=0) as url:
            assert "reranker" in serve.status().applications["raysys"].deployments
            users = [
                {"id": "pets-new", "profile": {"club": CLUBS["pets"]}, "history": ["pets-item-6"]},
                {"id": "music-fan-2"},
            ]
            results = httpx.post(f"{url}/v1/recommend", json={"users": users, "k": 5}, trust_env=False).json()[
                "results"
            ]
        new = trained.recommend_one("pets-new", 5, profile=f"club: {CLUBS['pets']}", history=["pets-item-6"])
        expected = pd.concat([new, trained.recommend_one("music-fan-2", 5)])
        second_page = trained.recommend_one(
            "pets-new", 3, profile=f"club: {CLUBS['pets']}", history=["pets-item-6"], offset=2
        )
        assert second_page["item_id"].tolist() == new["item_id"][2:].tolist()
        assert [row["evidence"] for row in results] == [["history", "profile"], ["fitted"]]
        assert [item["id"] for row in results for item in row["items"]] == expected["item_id"].tolist()
        np.testing.assert_allclose(
            [item["score"] for row in results for item in row["items"]], expected["score"], atol=1e-4
        )
