"""No client, backup, full disk or damaged folder holds up the others. The tests run in order."""

import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.services import wait_until
from tests.processes import own_environment
from tests.serving.clients import replicas_of
from tests.serving.service import Service

JSON = {"content-type": "application/json"}
LONG = [{"id": number, "text": "Compact tent " * 1500} for number in range(256)]


def twin(model, folder):
    """The same model under the folder's name."""
    shutil.copytree(model.folder, folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"name": folder.name}))
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """Small enough to fill, where it can be mounted."""
    folder = tmp_path_factory.mktemp("disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], capture_output=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], capture_output=True)


@pytest.fixture(scope="module")
def service(model, models, disk):
    service = Service(twin(model, models / "first"), database=str(disk / "raysys.db"), impressions=True)
    service.start()
    yield service
    service.stop()


@pytest.fixture
def client(service):
    return service.client


def metric(client, name, **labels):
    samples = (
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    )
    return sum(it.value for it in samples if it.name == f"raysys_{name}" and labels.items() <= it.labels.items())


@contextmanager
def stopped(deployment):
    (replica,) = replicas_of(deployment)
    os.kill(replica, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(replica, signal.SIGCONT)


def test_an_invalid_body_costs_little_memory_however_many_faults_it_has(client):
    def peak_megabytes():
        status = Path(f"/proc/{replicas_of('router')[0]}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    nulls = {"attributes": {str(name): [None] * 1000 for name in range(100)}}
    before = peak_megabytes()
    for body, field in [
        ({"items": [{"id": "a", **nulls}] * 4}, "items.0.attributes.0"),
        ({"items": [[]] * 2_000_000}, "body"),
        (dict.fromkeys(map(str, range(100_000)), 0), "body"),
    ]:
        status, detail = client.refusal("items", **body)
        assert (status, detail[: len(field)]) == (422, field)
    assert peak_megabytes() - before < 150
    assert client.refusal("embed", items=[{"id": "a", "text": '[{:\\"' * 4000}] * 16)[0] == 200


def test_half_sent_requests_take_no_slot_and_time_out(client):
    opening = b"POST /v1/recommend HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{"
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), 60)) for _ in range(200)
        ]
        for connection in stalled:
            connection.sendall(opening)
        assert client.get("/healthz").status_code == 200
        assert len(client.listed(k=5)) == 5
        assert {connection.recv(12) for connection in stalled} == {b"HTTP/1.1 408"}


def test_small_requests_pass_large_ones_whose_work_stops_when_their_clients_leave(client):
    def leave():
        with suppress(httpx.ReadTimeout):
            client.post("/v1/audience", json={"items": LONG}, timeout=6)

    encoded, batches = (metric(client, f"batch_size_{it}", stage="encoder") for it in ("sum", "count"))
    with stopped("encoder"), ThreadPoolExecutor(5) as pool:
        large = [pool.submit(leave) for _ in range(5)]
        wait_until(lambda: any(it.done() for it in large), 30)  # refused, so the other four fill the router
        assert len(client.listed(k=5)) == 5
        wait_until(lambda: metric(client, "responses_total", status="499") == 4, 30)
    assert len(client.audience("tent")) == 20
    assert metric(client, "batch_size_count", stage="encoder") > batches
    assert metric(client, "batch_size_sum", stage="encoder") - encoded < 256


def test_a_large_request_is_answered_whole_from_its_pieces(client, model):
    users = model.loaded.shard.ids()[:256]
    results = client.ask("recommend", users=[{"id": user} for user in users], k=3)["results"]
    expected = model.recommend(users, k=3)
    assert [(row["id"], it["id"]) for row in results for it in row["items"]] == list(
        zip(expected["user_id"], expected["item_id"], strict=True)
    )


def test_an_erasure_beside_a_backup_holds_up_no_write_and_is_finished_later(client, disk):
    def traces():
        return [path.name for path in disk.glob("raysys.db*") if b"secret" in path.read_bytes()]

    client.act("private", "music-item-2", "view", event_id="secret")
    with closing(sqlite3.connect(disk / "raysys.db", isolation_level=None)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM raysys_events").fetchall()
        client.ask("users/remove", ids=["private"])
        client.post_item("during the backup", text="Compact tent")
    wait_until(lambda: not traces(), 30)


def test_on_a_full_disk_reads_go_on_and_the_rest_tell_the_truth(client, disk):
    if not disk.is_mount():
        pytest.skip("needs the right to mount a file system")
    client.ask("users/remove", ids=["anyone"])  # which empties the write-ahead log, so that the next write needs room
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(40 << 20))
    try:
        assert len(client.listed("music-fan-2", k=200)) == 200
        assert client.refusal("items", items=LONG[:32]) == (503, "the database's disk is full")
        assert client.get("/readyz").json()["detail"] == "the database's disk is full"
        assert metric(client, "lost_impressions_total") == 200
    finally:
        (disk / "filler").unlink()
    client.post_item("afterwards", text="Compact tent")
    wait_until(lambda: client.get("/readyz").status_code == 200, 30)


def test_overwriting_the_served_folder_changes_no_list(client, models):
    before, ranker = client.listed("music-fan-2", k=1000), replicas_of("ranker")
    files = {path: path.read_bytes() for path in (models / "first").rglob("*.safetensors")}
    for path in files:
        path.write_bytes(b"")
    try:
        assert (client.listed("music-fan-2", k=1000), replicas_of("ranker")) == (before, ranker)
    finally:
        for path, content in files.items():
            path.write_bytes(content)


def test_a_second_service_leaves_the_first_undisturbed(client, model, models, disk):
    command = [
        "raysys",
        "serve",
        f"--model={twin(model, models / 'other')}",
        "--port=0",
        f"--database={disk}/raysys.db",
    ]
    with own_environment() as variables:
        second = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=90)
    assert "another service is using this database; give this one its own with --database" in second.stderr
    assert client.get("/v1/model").json()["model"] == "first"


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_a_damaged_model_is_refused(client, model, models):
    zeroed, headless = twin(model, models / "zeroed"), twin(model, models / "headless")
    zero_half(zeroed / "catalogue.safetensors")
    with (headless / "scorer.safetensors").open("r+b") as file:
        file.write(b"\xff" * 16)
    manifest = json.loads((headless / "manifest.json").read_text())
    (headless / "manifest.json").write_text(json.dumps(manifest | {"checksums": {}}))
    for folder, cause in ((zeroed, "catalogue.safetensors is damaged"), (headless, "cannot be loaded")):
        status, detail = client.refusal("model", model=str(folder))
        assert (status, cause in detail, str(folder) in detail) == (422, True, True)
    assert [path.name.split("-")[-1] for path in models.glob("*raysys-*")] == ["first"]


def test_a_swap_that_hangs_is_called_off(client, models):
    with stopped("encoder"):
        status, detail = client.refusal("model", model=str(models / "other"), timeout=1)
    assert (status, "called off" in detail) == (503, True)
    assert client.get("/v1/model").json()["model"] == "first"


def test_the_copy_of_the_previous_model_is_visible_and_goes_on_request_or_in_time(client, model, models, disk):
    def copies():
        assert not list(models.glob(".*"))
        return {path.name.split("-")[-1] for path in models.glob("raysys-copy-*")}

    client.ask("model", model=str(models / "other"))
    assert copies() == {"first", "other"}
    assert client.ask("model", drop_previous=True)["previous"] is None
    assert copies() == {"other"}
    client.ask("model", model=str(twin(model, models / "third")))
    with closing(sqlite3.connect(disk / "raysys.db")) as database, database:
        database.execute("UPDATE raysys_state SET swapped_at = swapped_at - 73 * 3600, version = version + 1")
    wait_until(lambda: copies() == {"third"}, 30)
    assert client.ask("model", rollback=True)["model"] == "other"  # from its own folder


def test_it_starts_again_although_the_swapped_in_folder_is_gone(service, models, capsys):
    service.stop()
    assert not list(models.glob("*raysys-*"))
    shutil.rmtree(models / "other")
    client = service.start()
    assert client.get("/v1/model").json()["model"] == "first"
    assert client.listed(among=["during the backup"])
    assert f"is missing or damaged at {models / 'other'}" in capsys.readouterr().err
