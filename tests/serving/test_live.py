"""A service with two replicas of everything, on PostgreSQL, with keys and an impression log. The tests run in order."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import ray
from prometheus_client.parser import text_string_to_metric_families

import raysys
from raysys.errors import InputError
from raysys.platform.process import environment
from tests.serving.clients import Client, replicas_of

READ, WRITE = "a-key-that-only-reads", "a-key-that-also-writes"
CAMPER, MUSICIAN = "camping-fan-8", "music-fan-2"


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.new_database()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return shutil.copytree(model.folder, tmp_path_factory.mktemp("served") / "model")


@pytest.fixture(scope="module")
def client(folder, database):
    with (
        environment({"RAYSYS_READ_KEYS": f"another-key-that-reads,{READ}", "RAYSYS_WRITE_KEYS": WRITE}),
        raysys.serve(folder, port=0, replicas=2, database=database, impressions=True) as url,
        Client(url, WRITE) as client,
    ):
        yield client


@contextmanager
def under_load(*reads):
    """Repeat each read until the block ends. Any failure is raised."""
    running = [True]

    def repeat(read):
        while running:
            read()

    with ThreadPoolExecutor(len(reads)) as pool:
        readers = [pool.submit(repeat, read) for read in reads]
        try:
            time.sleep(0.3)
            yield
            time.sleep(0.7)
        finally:
            running.clear()
    for reader in readers:
        reader.result()


def test_a_posted_item_is_listed_at_once_as_python_lists_it_and_moves_no_other(client, model):
    users = [{"id": CAMPER}, {"profile": "Compact tent"}]
    before = [client.listed(user, k=1000) for user in users]
    for _ in range(2):
        client.ask("items", items=[{"id": "tent", "title": "Compact tent"}])
    new = pd.DataFrame({"item_id": ["tent"], "title": "Compact tent"})
    asked = pd.DataFrame({"user_id": [CAMPER, "stranger"], "profile": [None, "Compact tent"]})
    expected = model.recommend(asked, items=new, among=new)["score"]
    for user, scores, score in zip(users, before, expected, strict=True):
        for _ in range(4):
            assert client.listed(user, k=1000) == pytest.approx(scores | {"tent": score}, abs=1e-4)


def test_items_that_are_posted_together_are_placed_as_each_is_alone(client, model):
    titles = ["Vintage guitar", "Compact tent", "Deluxe violin"] * 8
    new = pd.DataFrame({"item_id": [f"bulk-{number}" for number in range(24)], "title": titles})
    client.ask("items", items=new.rename(columns={"item_id": "id"}).to_dict("records"))
    listed = client.listed(CAMPER, k=24, among=new["item_id"].tolist())
    client.ask("items/remove", ids=new["item_id"].tolist())
    alone = [
        model.recommend([CAMPER], items=new[row : row + 1], among=new[row : row + 1])["score"][0] for row in range(3)
    ]
    assert [listed[item] for item in new["item_id"]] == pytest.approx(alone * 8, abs=1e-3)


def test_updates_and_removals_hold_from_the_next_request(client):
    def score():
        return client.listed(MUSICIAN, among=["changing"]).get("changing")

    client.ask("items", items=[{"id": "changing", "text": "Compact tent"}])
    as_tent = score()
    for _ in range(3):
        client.ask("items", items=[{"id": "changing", "text": "Vintage guitar"}])
        assert score() > as_tent
        client.ask("items/remove", ids=["changing", "never posted"])
        assert score() is None

    best = client.listed(MUSICIAN, k=3)
    client.ask("items/remove", ids=list(best)[:1])
    assert list(client.listed(MUSICIAN, k=2)) == list(best)[1:]
    client.ask("items", items=[{"id": next(iter(best)), "removed": False}])
    assert client.listed(MUSICIAN, k=3) == pytest.approx(best)


def test_where_and_expiry_apply_before_the_top_k(client):
    stock = [("eu", ["EU", "UK"], 10, True), ("us", "US", 49.5, True), ("sold", "EU", 80, False)]
    posted = [
        {"id": item, "text": "Sturdy dog lead", "attributes": {"region": region, "price": price, "in_stock": has}}
        for item, region, price, has in stock
    ]
    client.ask("items", items=posted)
    for where, expected in [
        ({"region": "EU"}, {"eu", "sold"}),
        ({"region": ["UK", "US"], "in_stock": True}, {"eu", "us"}),
        ("price>10 and price<=49.5", {"us"}),
        ({"colour": "red"}, set()),
    ]:
        assert client.listed(MUSICIAN, k=2, where=where).keys() == client.listed(k=2, where=where).keys() == expected
    assert len(client.listed(MUSICIAN, k=5, where={"region": "north"})) == 5  # an attribute from training

    client.ask(
        "items", items=[{"id": "us", "expires_at": "2020-01-01T00:00:00Z"}, {"id": "eu", "attributes": {"price": None}}]
    )
    assert client.listed(MUSICIAN, where={"price": {"gt": 0}}).keys() == {"sold"}
    assert client.listed(MUSICIAN, among=["eu", "us"]).keys() == {"eu"}


def test_events_shape_the_next_list_and_a_purchase_counts_for_more(client, model):
    pets = [item for item in model.loaded.catalogue.ids if item.startswith("pets")]

    def leaning(user):
        scores = client.listed(user, k=1000)
        assert "pets-item-6" not in scores
        return np.mean([scores[item] for item in pets if item in scores]) - np.mean(list(scores.values()))

    for user, kind in (("viewer", "view"), ("buyer", "purchase")):
        sent = [{"user_id": user, "item_id": "music-item-2", "type": "like", "event_id": f"{user}-1"}]
        sent += [{"user_id": user, "item_id": "pets-item-6", "type": kind, "event_id": f"{user}-2"}]
        assert [client.ask("events", events=sent)["stored"] for _ in range(2)] == [2, 0]
    assert leaning("buyer") > leaning("viewer")
    reply = client.post("/v1/events", json={"events": [{"user_id": "a", "item_id": "b", "type": "sniff"}]})
    assert (reply.status_code, reply.json()["detail"][:13]) == (422, "events.0.type")


def test_real_likes_move_a_cold_item_and_the_feed_says_so(client, model):
    client.ask("items", items=[{"id": "mislabelled", "text": "Compact tent"}])
    embeddings, page = client.changes()
    np.testing.assert_allclose(embeddings["mislabelled"], model.embed(["Compact tent"])["embedding"][0], atol=1e-5)
    assert embeddings["changing"] is None
    fans = [f"music-fan-{number}" for number in range(10, 300, 8)]
    client.ask("events", events=[{"user_id": user, "item_id": "mislabelled", "type": "purchase"} for user in fans])
    moved, page = client.changes(page["cursor"])
    tastes = model.loaded.shard.look_up([MUSICIAN, CAMPER]).embeddings
    before, after = tastes @ embeddings["mislabelled"], tastes @ moved["mislabelled"]
    assert before[0] < before[1] and after[0] > after[1]
    assert "mislabelled" not in client.changes(page["cursor"])[0]


def test_a_removed_user_is_in_no_audience_and_is_a_stranger(client):
    before = client.audience("Vintage guitar", k=1000)
    client.ask("users/remove", ids=[MUSICIAN, "buyer"])
    del before[MUSICIAN]
    assert all(client.audience("Vintage guitar", k=1000) == pytest.approx(before) for _ in range(4))
    results = client.ask("recommend", users=[{"id": MUSICIAN}, {"id": "buyer"}])["results"]
    assert [row["evidence"] for row in results] == [["popularity"]] * 2
    assert client.ask("users/likes", ids=[MUSICIAN])["results"][0]["items"] == []


def test_impressions_and_events_give_online_metrics(client, model):
    client.listed("shopper", among=["tent"])
    sent = [{"type": "click"}, {"type": "purchase", "value": 30}]
    client.ask("events", events=[{"user_id": "shopper", "item_id": "tent", **event} for event in sent])
    (found,) = client.get("/v1/online-metrics").json()["results"]
    assert (found["model"], found["cold_pv"], found["cold_gmv"]) == (model.name, 1, 30)


def test_keys(client):
    body = {"items": [{"id": "tent", "text": "Compact tent"}]}
    for key, statuses in ((None, [401] * 4), ("not-one-of-the-keys", [401] * 4), (READ, [200, 403, 403, 200])):
        with Client(client.base_url, key) as other:
            replies = [other.post(f"/v1/{route}", json=body) for route in ("audience", "items", "items/")]
            assert [reply.status_code for reply in (*replies, other.get("/metrics"))] == statuses
            assert other.get("/readyz").status_code == 200
    with Client(client.base_url) as other:
        assert other.get("/v1/model", headers={"authorization": f"Bearer {READ}"}).status_code == 200


def test_metrics_come_from_every_router_and_logs_hold_no_secret(client):
    client.listed({"profile": "a confidential profile"})
    client.post("/v1/recommend", json={"users": [{"profile": "a confidential profile"}], "k": 0})
    samples = {it.name: it.samples for it in text_string_to_metric_families(client.get("/metrics").text)}
    assert len({sample.labels["router"] for sample in samples["raysys_responses"]}) == 2
    assert {"encoder", "shard 0", "ranker", "database"} <= {
        it.labels["stage"] for it in samples["raysys_stage_seconds"]
    }
    assert "401" in {sample.labels["cause"] for sample in samples["raysys_errors"]}
    assert all(0 < sample.value < 1 for sample in samples["raysys_exposure_gini"]) and samples["raysys_batch_size"]
    logs = [
        os.path.join(top, name)
        for top, _, names in os.walk(ray._private.worker._global_node.get_logs_dir_path())
        for name in names
    ]
    assert any("router" in path for path in logs)
    for path in logs:
        with open(path, "rb") as file:
            content = file.read()
        assert not [it for it in (READ, WRITE, "confidential", "unchecked-password") if it.encode() in content], path


def test_an_export_trains_the_next_model_which_takes_over_under_load(client, model, shop, folder, database, tmp_path):
    raysys.export(database, tmp_path)
    shop[0].to_csv(tmp_path / "log.csv", index=False)
    shop[1].to_csv(tmp_path / "items.csv", index=False)
    tables = [tmp_path / "log.csv", tmp_path / "events.parquet"], [tmp_path / "items.csv", tmp_path / "items.parquet"]
    # It replaces the very folder that is being served.
    newer = raysys.train(*tables, folder, warm_start=folder, settings={"train.workers": 1}, quiet=True)
    assert newer.recommend(["viewer"], where="price=80")[["item_id", "evidence"]].values.tolist() == [
        ["sold", "fitted"]
    ]
    client.ask("items", items=[{"id": "later", "text": "Classic easel"}])
    cursor, answered = client.changes()[1]["cursor"], set()
    expected = {it.name: it.audience(["Compact tent"], k=1)["score"].item() for it in (model, newer)}

    def read():
        reply = client.ask("audience", items=[{"id": "a", "text": "Compact tent"}], k=1)
        assert reply["results"][0]["users"][0]["score"] == pytest.approx(expected[reply["model"]], rel=1e-4)
        answered.add(reply["model"])

    def write():
        item = f"during-{time.monotonic()}"
        client.ask("items", items=[{"id": item, "text": "Vintage guitar"}])
        assert client.listed(CAMPER, among=[item, "later", "changing"]).keys() == {item, "later"}

    assert client.post("/v1/model", json={"model": str(tmp_path)}).status_code == 422
    with under_load(read, write):
        assert client.ask("model", model=str(folder))["previous"] == model.name
    assert answered == expected.keys()
    assert client.get("/v1/items/changes", params={"cursor": cursor}).json()["reset"]
    np.testing.assert_allclose(
        client.changes(cursor)[0]["later"], newer.embed(["Classic easel"])["embedding"][0], atol=1e-5
    )
    assert MUSICIAN not in client.audience("Vintage guitar", k=1000)
    assert client.listed("shopper", among=["tent"]) == {}
    with under_load(read, write):
        assert client.ask("model", rollback=True)["model"] == model.name


def test_reads_outlive_the_database_and_a_replica_of_each_kind(client, postgres):
    audience, listed = client.audience("Compact tent"), client.listed(k=5)

    def read():
        assert client.audience("Compact tent") == pytest.approx(audience, rel=1e-4)
        assert client.listed(k=5) == pytest.approx(listed, abs=1e-4)

    with under_load(read, read):
        postgres.kill()
        assert client.get("/readyz").status_code == 503
        refused = client.post("/v1/items/remove", json={"ids": ["tent"]})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        postgres.start()
        assert client.listed(CAMPER, among=["tent"])
        for deployment in ("shard-0", "encoder", "ranker", "router"):
            os.kill(replicas_of(deployment)[0], signal.SIGKILL)
            time.sleep(0.5)


def test_an_open_address_needs_keys_and_the_database_stays_out_of_the_model(model, monkeypatch):
    monkeypatch.delenv("RAYSYS_READ_KEYS", raising=False)
    monkeypatch.delenv("RAYSYS_WRITE_KEYS", raising=False)
    with pytest.raises(InputError, match="needs API keys"), raysys.serve(model.folder, host="0.0.0.0"):
        pass
    with (
        pytest.raises(InputError, match="outside the model"),
        raysys.serve(model.folder, port=0, database=f"{model.folder}/a.db"),
    ):
        pass
