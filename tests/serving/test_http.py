import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
from ray import serve

import raysys
from raysys.serving.schemas import MAX_BODY_BYTES

TEXTS = ["Compact tent", "Vintage guitar", "Sturdy dog lead , puppy bed"]
ITEMS = [{"id": f"0{index}", "text": text} for index, text in enumerate(TEXTS)]


def client_of(url):
    return httpx.Client(base_url=url, timeout=60, trust_env=False)


def assert_brute_force(client, model):
    vectors = torch.tensor(model.network(TEXTS).vectors).double()
    probabilities = (vectors @ model.shard.vectors.double().T + model.shard.bias).softmax(1)
    for k in (7, 1000):
        expected = probabilities.topk(min(k, 301))
        reply = client.post("/v1/audience", json={"items": ITEMS, "k": k}).json()
        assert reply["model"] == model.name
        assert [result["id"] for result in reply["results"]] == ["00", "01", "02"]
        for result, rows, scores in zip(reply["results"], expected.indices, expected.values, strict=True):
            found = pd.DataFrame(result["users"]).set_index("id")["score"]
            wanted = pd.Series(scores.numpy(), model.shard.positions[rows.numpy()])
            assert sorted(found.index) == sorted(wanted.index)
            assert found.is_monotonic_decreasing
            np.testing.assert_allclose(found[wanted.index], wanted, rtol=1e-4)


@pytest.mark.parametrize("shards", [1, 2])
def test_any_number_of_shards_gives_the_brute_force_answer(model, shards):
    with raysys.serve(model.folder, port=0, shards=shards) as url, client_of(url) as client:
        assert_brute_force(client, model)


class TestThreeShards:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(model):
        with raysys.serve(model.folder, port=0, shards=3) as url, client_of(url) as client:
            yield client

    def test_brute_force(self, client, model):
        assert_brute_force(client, model)

    def test_batched_requests_get_their_own_answers(self, client, model):
        def ask(index):
            texts, best = TEXTS[index % 3 :], model.audience(TEXTS[index % 3 :], k=1)["user_id"].tolist()
            return {
                "items": [{"id": index, "title": text} for text in texts],
                "k": 1 + index,
                "exclude": best[: index % 2],
            }

        bodies = [ask(index) for index in range(24)]
        with ThreadPoolExecutor(24) as pool:
            replies = list(pool.map(lambda body: client.post("/v1/audience", json=body).json(), bodies))
        for body, reply in zip(bodies, replies, strict=True):
            expected = model.audience([item["title"] for item in body["items"]], body["k"], body["exclude"])
            assert [user["id"] for result in reply["results"] for user in result["users"]] == expected[
                "user_id"
            ].tolist()
        assert len({reply["request_id"] for reply in replies}) == 24

    def test_embed_and_recommend_equal_pythons(self, client, model):
        results = client.post("/v1/embed", json={"items": ITEMS}).json()["results"]
        np.testing.assert_allclose(
            [row["embedding"] for row in results], np.stack(model.embed(TEXTS)["embedding"]), atol=1e-5
        )

        ids = [*model.shard.positions[[0, 150, 300]], "stranger", "blank"]
        history = pd.DataFrame({"user_id": ["stranger", ids[0]], "item_id": "pets-item-6"})
        users = [{"id": user, "history": history.query("user_id == @user")["item_id"].tolist()} for user in ids]
        users[3]["profile"] = "guitar"
        profiles = pd.DataFrame({"user_id": ids, "profile": [None, None, None, "guitar", None]})
        body = {"users": users, "k": 5, "among": model.catalogue.ids[::2], "exclude": model.catalogue.ids[:100]}
        found = [item for row in client.post("/v1/recommend", json=body).json()["results"] for item in row["items"]]
        expected = model.recommend(profiles, k=5, history=history, among=model.catalogue.ids[100::2])
        assert [item["id"] for item in found] == expected["item_id"].tolist()
        np.testing.assert_allclose([item["score"] for item in found], expected["score"], atol=1e-4)

    @pytest.mark.parametrize(
        ("path", "body", "detail"),
        [
            ("audience", {"items": ITEMS, "k": 0}, "k: "),
            ("audience", {"items": []}, "items: "),
            ("audience", {"items": [{"id": None, "text": "tent"}]}, "items.0.id"),
            ("audience", {"items": [*ITEMS, {"id": "a", "colour": "red"}]}, "items.3: no text"),
            ("audience", {"items": ITEMS, "top": 3}, "top: "),
            ("embed", {"items": [{"id": "a", "text": "x" * 20_001}]}, "items.0.text"),
            ("recommend", {"users": [{}] * 257}, "users: "),
        ],
    )
    def test_bad_requests_name_the_field(self, client, path, body, detail):
        reply = client.post(f"/v1/{path}", json=body)
        assert (reply.status_code, reply.json()["detail"][: len(detail)]) == (422, detail)

    @pytest.mark.parametrize(
        ("content", "status"),
        [(b"{", 422), (rb'{"items": [{"id": "a", "text": "\ud800"}]}', 422), (b" " * (MAX_BODY_BYTES + 1), 413)],
        ids=["not JSON", "half a character", "too large"],
    )
    def test_bad_bodies(self, client, content, status):
        headers = {"content-type": "application/json"}
        assert client.post("/v1/audience", content=content, headers=headers).status_code == status

    def test_health_and_documentation(self, client):
        assert [client.get(path).status_code for path in ("/healthz", "/readyz", "/docs")] == [200] * 3
        assert "https://" not in client.get("/docs").text
        assert {"/v1/audience", "/v1/embed", "/v1/recommend"} <= client.get("/openapi.json").json()["paths"].keys()

    def test_a_lost_shard_gives_a_refusal_or_the_whole_answer(self, client, model):
        body = {"items": ITEMS, "k": 1000}
        whole = client.post("/v1/audience", json=body).json()["results"]
        details = serve.context._get_global_client().get_serve_details()
        pid = details["applications"]["raysys"]["deployments"]["shard-1"]["replicas"][0]["pid"]
        os.kill(pid, signal.SIGKILL)
        assert client.get("/readyz").status_code == 503
        for _ in range(5):
            reply = client.post("/v1/audience", json=body)
            if reply.status_code == 200:
                break
            assert (reply.status_code, reply.json()["detail"][:7]) == (503, "shard 1")
        assert reply.json()["results"] == whole
