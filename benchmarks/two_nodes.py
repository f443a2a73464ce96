"""Training and serving on two Ray nodes that share neither a network namespace, a home nor a temporary folder.

    python -m benchmarks.two_nodes

It needs root, iproute2 and PostgreSQL. The nodes reach only each other, an S3 server and the database.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import yaml
from huggingface_hub.constants import HF_HUB_CACHE
from prometheus_client.parser import text_string_to_metric_families

import raysys
from benchmarks.cluster import KEY, TABLES, finished, job
from benchmarks.hosts import GATEWAY, ROOT, Host, make_network, run_cut_off
from benchmarks.services import object_store, postgres, status_of, wait_until
from raysys.cluster.session import NO_REPORTS, SERVE
from raysys.config import load_settings
from raysys.config.encoders import FOR_ENGLISH
from raysys.data.generated import generate
from raysys.encoders.hub import fetch
from raysys.platform.process import environment

PRESET = "fast"
FIRST, SECOND = "s3://shop/first", "s3://shop/second"
DASHBOARD_PORT, METRICS_PORT, HTTP_PORT = 8265, 8080, 8000
PATIENCE = 900  # seconds
FAN = "camping-fan-0"
MIN_CALLS = 8  # for each replica: more than readiness and a swap account for


def ask_ray(url: str) -> httpx.Response:
    headers = {"authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    return httpx.get(url, headers=headers, timeout=PATIENCE, trust_env=False)


class Cluster:
    """One CPU on each node, so that two training workers cannot share one."""

    def __init__(self, head: Host, other: Host) -> None:
        self.hosts, self.dashboard = (head, other), f"http://{head.address}:{DASHBOARD_PORT}"
        self._start(head, "--head", f"--dashboard-host={head.address}", f"--dashboard-port={DASHBOARD_PORT}")
        wait_until(lambda: status_of(f"{self.dashboard}/api/version"), PATIENCE)
        self._start(other, f"--address={head.address}:6379")
        wait_until(lambda: len(self._listed("nodes")) == 2, PATIENCE)
        self.addresses = {node["node_id"]: node["node_ip"] for node in self._listed("nodes")}

    @staticmethod
    def _start(host: Host, *options: str) -> None:
        (host.home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray looks for cloud metadata
        sizes = ["--num-cpus=1", f"--object-store-memory={300 << 20}"]
        addresses = [f"--node-ip-address={host.address}", f"--metrics-export-port={METRICS_PORT}"]
        host.start(["ray", "start", "--block", *sizes, *addresses, *options], SERVE, stdout=subprocess.DEVNULL)

    def _listed(self, kind: str) -> list[dict[str, Any]]:
        reply = ask_ray(f"{self.dashboard}/api/v0/{kind}?limit=1000")
        return reply.json()["data"]["result"]["result"] if reply.is_success else []

    def training_workers(self) -> Counter[str]:
        """How many have run at each address."""
        actors = [actor for actor in self._listed("actors") if actor["class_name"] == "RayTrainWorker"]
        return Counter(self.addresses[actor["node_id"]] for actor in actors)

    def application(self) -> dict[str, Any]:
        reply = ask_ray(f"{self.dashboard}/api/serve/applications/").raise_for_status()
        return reply.json()["applications"]["raysys"]


def check_apart(hosts: tuple[Host, Host]) -> None:
    for command in (["readlink", "/proc/self/ns/net"], ["stat", "-c%d:%i", "/tmp"], ["stat", "-c%d:%i", "/dev/shm"]):
        assert len({host.output(*command) for host in hosts}) == 2, f"the nodes agree in {command}"
    assert not any(host.output("ip", "route", "show", "default") for host in hosts)
    print(f"Nodes at {' and '.join(host.address for host in hosts)}, with no route out", flush=True)


def check_training(cluster: Cluster, out: str, *options: str) -> None:
    before = cluster.training_workers()
    settings = [f"--config={PRESET}", "--set=train.workers=2", "--set=train.epochs=3"]
    finished(job("train", *TABLES, *settings, f"--out={out}", *options, dashboard=cluster.dashboard))
    workers = cluster.training_workers() - before
    assert workers == {host.address: 1 for host in cluster.hosts}, workers
    model = raysys.load(out)
    campers = model.audience(["Compact tent"], k=20)["user_id"].str.startswith("camping").mean()
    assert campers > 0.5, f"only {campers:.0%} of a tent's audience are campers"
    shares = [worker.users for worker in model.manifest.outcome.workers]
    print(f"Trained {out} on a worker a node, with {shares} users; {campers:.0%} of a tent's audience camp", flush=True)


def deploy(cluster: Cluster, scratch: Path) -> set[str]:
    """Returns the names of the deployments."""
    config = yaml.safe_load((ROOT / "serve_configs" / "cpu-cluster.yaml").read_text())
    config["applications"][0]["args"] |= {"model": FIRST, "shards": 2, "replicas": 2, "max_replicas": 2, "cpus": 0.15}
    (scratch / "serve.yaml").write_text(yaml.safe_dump(config))
    command = ["serve", "deploy", f"--address={cluster.dashboard}", str(scratch / "serve.yaml")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wait_until(lambda: cluster.application()["status"] in ("RUNNING", "DEPLOY_FAILED"), PATIENCE)
    application = cluster.application()
    assert application["status"] == "RUNNING", application
    for name, deployment in application["deployments"].items():
        places = sorted(replica["node_ip"] for replica in deployment["replicas"])
        assert places == [host.address for host in cluster.hosts], f"{name} runs at {places}"
    probes = [f"http://{host.address}:{HTTP_PORT}/readyz" for host in cluster.hosts]
    wait_until(lambda: all(status_of(probe) == 200 for probe in probes), PATIENCE)
    print(f"Each node has a replica of {', '.join(sorted(application['deployments']))}", flush=True)
    return set(application["deployments"])


def post(host: Host, route: str, **body: object) -> dict[str, Any]:
    url = f"http://{host.address}:{HTTP_PORT}/v1/{route}"
    reply = httpx.post(url, json=body, headers={"x-api-key": KEY}, timeout=PATIENCE, trust_env=False)
    assert reply.is_success, f"{url}: {reply.status_code} {reply.text}"
    return reply.json()


def listed(host: Host, user: str, **options: object) -> list[str]:
    return [item["id"] for item in post(host, "recommend", users=[{"id": user}], **options)["results"][0]["items"]]


def check_audiences(cluster: Cluster, source: str) -> None:
    """Asked several times, since either replica of each deployment may answer."""
    model = raysys.load(source)
    expected = model.audience(["Compact tent"], k=10)["score"]
    for host in cluster.hosts * 12:
        reply = post(host, "audience", items=[{"id": "asked", "text": "Compact tent"}], k=10)
        assert reply["model"] == model.manifest.name
        np.testing.assert_allclose([user["score"] for user in reply["results"][0]["users"]], expected, rtol=0.02)
    print(f"Both nodes give the audience that Python gets from {source}", flush=True)


def check_writes_are_seen(cluster: Cluster) -> None:
    for host in cluster.hosts * 12:
        assert listed(host, FAN, among=["new"]) == ["new"]
        assert listed(host, "buyer", among=["new"]) == [], "an item that the user has bought is listed"
    print("Both nodes list the posted item, except to the user who bought it", flush=True)


def calls_answered(host: Host) -> Counter[str]:
    """By the replica of each deployment on this node, as Ray counts them."""
    calls: Counter[str] = Counter()
    page = ask_ray(f"http://{host.address}:{METRICS_PORT}/metrics").raise_for_status()
    for family in text_string_to_metric_families(page.text):
        for sample in family.samples:
            if sample.name == "ray_serve_deployment_request_counter_total":
                calls[sample.labels["deployment"]] += int(sample.value)
    return calls


def check_every_replica_answered(host: Host, deployments: set[str]) -> None:
    def idle() -> set[str]:
        return deployments - {name for name, calls in calls_answered(host).items() if calls >= MIN_CALLS}

    with suppress(TimeoutError):
        wait_until(lambda: not idle(), 60)  # Ray publishes its counts now and then
    print(f"Calls answered at {host.address}: {dict(sorted(calls_answered(host).items()))}", flush=True)
    assert not idle(), f"{idle()} hardly took part"


def check_serving(cluster: Cluster, scratch: Path) -> None:
    head, other = cluster.hosts
    deployments = deploy(cluster, scratch)
    check_audiences(cluster, FIRST)
    post(head, "items", items=[{"id": "new", "text": "Compact tent"}])
    post(other, "events", events=[{"user_id": "buyer", "item_id": "new", "type": "purchase"}])
    check_writes_are_seen(cluster)
    post(other, "model", model=SECOND)
    check_audiences(cluster, SECOND)
    check_writes_are_seen(cluster)
    for host in cluster.hosts:
        check_every_replica_answered(host, deployments)


def check_all(scratch: Path) -> None:
    make_network()
    with ExitStack() as stack:
        storage = stack.enter_context(object_store("shop", GATEWAY))
        database = stack.enter_context(postgres(GATEWAY)).new_database()
        access = {"RAYSYS_DATABASE": database, "RAYSYS_WRITE_KEYS": KEY, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(environment(storage | access))
        log, items = generate()
        log.to_parquet("s3://shop/log.parquet")
        items.to_parquet("s3://shop/items.parquet")
        hosts = Host("head", 2, scratch / "head"), Host("other", 3, scratch / "other")
        check_apart(hosts)
        cluster = Cluster(*hosts)
        check_training(cluster, FIRST)
        check_training(cluster, SECOND, "--set=seed=1", "--set=data.refit=false")
        check_serving(cluster, scratch)
    print("Passed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep each node's /tmp, with Ray's logs")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        check_all(options.inside)
        return
    fetch(FOR_ENGLISH[load_settings(PRESET).encoder.model])
    # Whatever keeps a Ray on loopback would keep the nodes from each other.
    for name in [name for name in os.environ if name.startswith(("RAY_", "GLOO_", "NCCL_"))]:
        del os.environ[name]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": HF_HUB_CACHE}
    with tempfile.TemporaryDirectory() as scratch, environment(NO_REPORTS | offline | {"PATH": path}):
        folder = options.keep.resolve() if options.keep else scratch
        sys.exit(run_cut_off([sys.executable, "-m", "benchmarks.two_nodes", f"--inside={folder}"]))


if __name__ == "__main__":
    main()
