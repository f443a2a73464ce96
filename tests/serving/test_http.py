import ipaddress
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from playwright.sync_api import expect

import raysys
from benchmarks.services import free_port, kill_family, wait_until
from raysys.platform.rows import read_rows
from raysys.serving.limits import MAX_BODY_BYTES
from tests.processes import marked, own_environment
from tests.serving.clients import Client, replicas_of

TEXTS = ["Compact tent", "Vintage guitar", "Sturdy dog lead , puppy bed"]
ITEMS = [{"id": f"0{index}", "text": text} for index, text in enumerate(TEXTS)]


def assert_brute_force(client, model):
    vectors = torch.tensor(model.loaded.network(TEXTS).vectors).double()
    users, bias = read_rows(model.folder / "users", range(301), "vectors", "bias").values()
    probabilities = (vectors @ users.double().T + bias).softmax(1)
    for k in (7, 1000):
        expected = probabilities.topk(min(k, 301))
        reply = client.post("/v1/audience", json={"items": ITEMS, "k": k}).json()
        assert reply["model"] == model.name
        assert [result["id"] for result in reply["results"]] == ["00", "01", "02"]
        for result, rows, scores in zip(reply["results"], expected.indices, expected.values, strict=True):
            found = pd.DataFrame(result["users"]).set_index("id")["score"]
            wanted = pd.Series(scores.numpy(), np.array(model.loaded.shard.ids())[rows])
            assert sorted(found.index) == sorted(wanted.index)
            assert found.is_monotonic_decreasing
            np.testing.assert_allclose(found[wanted.index], wanted, rtol=1e-4)


def test_writes_outlive_a_killed_service_and_another_number_of_shards(model, tmp_path):
    folder, port = shutil.copytree(model.folder, tmp_path / "model"), free_port()
    with own_environment() as variables, Client(f"http://127.0.0.1:{port}") as client:
        command = ["raysys", "serve", f"--model={folder}", f"--port={port}"]
        service = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)
        assert "Serving" in service.stdout.readline()
        assert_brute_force(client, model)
        client.ask("items", items=ITEMS)
        client.ask("items/remove", ids=["00"])
        client.ask("events", events=[{"user_id": "pets-fan-6", "item_id": "01"}])
        client.ask("users/remove", ids=["music-fan-2"])
        before = client.listed("pets-fan-6", k=1000), client.audience(TEXTS[1], k=1000)
        assert_open_ports_refuse_strangers(marked(variables))
        kill_family(service.pid)
    assert (before[0].keys() & {"00", "01", "02"}, len(before[1])) == ({"02"}, 300)
    with raysys.serve(folder, port=0, shards=2) as url, Client(url) as client:
        assert client.listed("pets-fan-6", k=1000) == pytest.approx(before[0], abs=1e-4)
        assert client.audience(TEXTS[1], k=1000) == pytest.approx(before[1], rel=1e-4)
    assert {path.name for path in tmp_path.iterdir()} - {"raysys.db-wal", "raysys.db-shm"} == {"model", "raysys.db"}


def assert_open_ports_refuse_strangers(processes):
    """Only the replicas' gRPC ports listen beyond loopback, and they want the cluster's token."""
    listening = [it.laddr for process in processes for it in process.net_connections() if it.status == "LISTEN"]
    ports = [it.port for it in listening if not ipaddress.ip_address(it.ip.removeprefix("::ffff:")).is_loopback]
    assert len(listening) > len(ports)
    for port in ports:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=10)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


class TestThreeShards:
    @pytest.fixture(scope="class")
    @staticmethod
    def client(model, tmp_path_factory):
        database = str(tmp_path_factory.mktemp("database") / "shop.db")
        with raysys.serve(model.folder, port=0, shards=3, database=database) as url, Client(url) as client:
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

        ids = [*model.loaded.shard.ids()[::150], "stranger", "blank"]
        users = [{"id": user, "history": ["pets-item-6"] * (user in ("stranger", ids[0]))} for user in ids]
        users[3]["profile"] = "guitar"
        body = {
            "users": users,
            "k": 5,
            "among": model.loaded.catalogue.ids[::2],
            "exclude": model.loaded.catalogue.ids[:100],
        }
        found = [item for row in client.post("/v1/recommend", json=body).json()["results"] for item in row["items"]]
        among = model.loaded.catalogue.ids[100::2]
        expected = pd.concat(
            model.recommend_one(it["id"], 5, profile=it.get("profile", ""), history=it["history"], among=among)
            for it in users
        )
        assert [item["id"] for item in found] == expected["item_id"].tolist()
        np.testing.assert_allclose([item["score"] for item in found], expected["score"], atol=1e-4)

    def test_the_recipes_equal_pythons(self, client, model):
        def listed(route, field="id", **body):
            results = client.post(f"/v1/{route}", json=body | {"k": 3, "where": "region!=east"}).json()["results"]
            return [item[field] for result in results for item in result["items"]]

        item, user, options = "pets-item-6", "music-fan-2", {"k": 3, "where": "region!=east"}
        for kind in ("alike", "together"):
            expected = model.similar([item, "Compact tent"], kind=kind, diversity=0.2, **options)["similar_id"]
            assert listed("similar", items=[item, {"text": "Compact tent"}], kind=kind, diversity=0.2) == [*expected]
        queries = [{"text": "compact", "user_id": user}, {"text": "giutar"}]
        assert listed("search", queries=queries) == [*model.search(pd.DataFrame(queries), **options)["item_id"]]
        page = model.recommend_one(user, viewing=[item], because=True, offset=1, group_by="region", **options)
        for field, column in (("id", "item_id"), ("because", "because")):
            body = {"users": [{"id": user, "viewing": [item]}], "offset": 1, "group_by": "region"}
            assert listed("recommend", field, **body) == [*page[column]] and len(page) == 1

    @pytest.mark.parametrize(
        ("path", "body", "detail"),
        [
            ("similar", {"items": [{}]}, "items.0: give an id or a text"),
            ("similar", {"items": ["unknown"]}, "items: the catalogue has no item 'unknown'"),
            ("search", {"queries": [{"text": " "}]}, "queries.0.text: "),
            ("recommend", {"users": [{}], "group_by": "colour"}, "group_by: no item has"),
            ("recommend", {"users": [{}], "offset": 1001}, "offset: "),
            ("audience", {"items": ITEMS, "k": 0}, "k: "),
            ("audience", {"items": []}, "items: "),
            ("audience", {"items": [{"id": None, "text": "tent"}]}, "items.0.id"),
            ("audience", {"items": [*ITEMS, {"id": "a", "colour": "red"}]}, "items.3: no text"),
            ("audience", {"items": ITEMS, "top": 3}, "top: "),
            ("embed", {"items": [{"id": "a", "text": "x" * 20_001}]}, "items.0.text"),
            ("recommend", {"users": [{}] * 257}, "users: "),
            ("recommend", {"users": [{}], "where": "region"}, "where: "),
            ("items", {"items": [{"id": "unknown", "attributes": {"a": 1}}]}, "items.0: no text"),
            ("items", {"items": [{"id": "a\0", "text": "tent"}]}, "items.0.id"),
            ("items", {"items": [{"id": "a", "text": "tent", "expires_at": "soon"}]}, "items.0.expires_at"),
            ("model", {"rollback": True}, "rollback: "),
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

    def test_without_keys_it_answers_to_no_other_name(self, client):
        statuses = [client.get("/healthz", headers={"host": it}).status_code for it in ("shop.example", "localhost:80")]
        assert statuses == [403, 200]

    def test_overload_is_refused_and_nothing_else_fails(self, client):
        encoder, body = replicas_of("encoder")[0], {"items": ITEMS[:1] * 256, "k": 1}
        os.kill(encoder, signal.SIGSTOP)
        with ThreadPoolExecutor(8) as pool:
            replies = [pool.submit(client.post, "/v1/audience", json=body) for _ in range(8)]
            wait_until(lambda: sum(reply.done() for reply in replies) == 4, 20)
            os.kill(encoder, signal.SIGCONT)
        found = sorted((it.result().status_code, it.result().headers.get("retry-after")) for it in replies)
        assert found == [(200, None)] * 4 + [(429, "1")] * 4

    def test_the_console_keeps_markup_as_text(self, client, page):
        markup, requests = "<img src=x onerror=document.title='run'>", []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(str(client.base_url))
        page.get_by_label("Text").fill(f"Vintage guitar {markup}")
        page.get_by_text("Find its audience").click()
        expect(page.locator("#audience li")).to_have_count(8)
        liked = client.ask("users/likes", ids=[page.locator("#audience b").first.inner_text()])["results"][0]["items"]
        expect(page.locator("#audience small").first).to_contain_text(liked[0]["text"])
        page.get_by_label("Item id").fill(f"id {markup}")
        page.get_by_text("Add to the catalogue").click()
        expect(page.locator("#item [role=status]")).to_contain_text(f"Added id {markup}")

        page.get_by_label("Liked items").fill("onerror")
        page.locator("#matches button").click()
        expect(page.locator("#picked")).to_contain_text(markup)
        expect(page.locator("#user [role=status]")).to_have_text("From history:")
        expect(page.locator("#recommended li")).to_have_count(8)
        page.get_by_label("Profile").fill("guitar")
        page.get_by_role("button", name="Recommend").click()
        expect(page.locator("#user [role=status]")).to_have_text("From history and profile:")
        assert (page.title(), page.locator("img").count()) == ("raysys console", 0)
        assert all(url.startswith(str(client.base_url)) for url in requests)

    def test_schemathesis_finds_no_server_error(self, client, tmp_path):
        checks = "--checks=not_a_server_error,response_schema_conformance,status_code_conformance"
        command = ["schemathesis", "run", f"{client.base_url}/openapi.json", checks, "--phases=fuzzing", "--seed=0"]
        with own_environment() as variables:
            found = subprocess.run(
                [*command, "--max-examples=15"], env=variables, cwd=tmp_path, capture_output=True, text=True
            )
        assert found.returncode == 0, found.stdout

    def test_a_lost_shard_gives_a_prompt_refusal_and_then_the_whole_answer(self, client):
        body = {"items": ITEMS, "k": 1000}
        whole = client.post("/v1/audience", json=body).json()["results"]
        os.kill(replicas_of("shard-1")[0], signal.SIGKILL)
        time.sleep(0.1)
        reply = client.post("/v1/audience", json=body)
        assert (reply.status_code, reply.json()["detail"][:7], reply.headers["retry-after"]) == (503, "shard 1", "1")
        assert client.get("/readyz").status_code == 503
        wait_until(lambda: client.get("/readyz").status_code == 200)
        assert client.post("/v1/audience", json=body).json()["results"] == whole

    def test_a_lone_router_comes_back_on_its_port(self, client):
        (router,) = replicas_of("router")
        assert client.base_url.port in [it.laddr.port for it in psutil.Process(router).net_connections()]
        os.kill(router, signal.SIGKILL)
        wait_until(lambda: replicas_of("router") not in ([], [router]))
        assert len(client.audience("tent")) == 20
