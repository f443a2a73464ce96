"""The documented job and Serve commands on an autoscaling local cluster, with everything on S3 and PostgreSQL.

    python -m benchmarks.cluster

The head has no CPUs, and Ray's autoscaler adds up to two nodes of one CPU. No path that the commands name is local.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import yaml

import raysys
from benchmarks.services import free_port, kill_family, object_store, postgres, ray_processes, status_of, wait_until
from raysys.data.generated import generate
from raysys.platform.locations import locate
from raysys.platform.process import environment

ROOT, DASHBOARD, KEY = Path(__file__).parent.parent, "http://127.0.0.1:8265", "a-key-for-this-benchmark"
TABLES = ["--interactions=s3://shop/log.parquet", "--items=s3://shop/items.parquet"]
TRAIN = [*TABLES, "--config=fast", "--set=train.workers=2", "--set=data.refit=false", "--set=train.epochs=12"]
TRAIN += ["--set=train.patience=12"]


def job(verb: str, *options: str, dashboard: str = DASHBOARD) -> subprocess.Popen[str]:
    command = ["ray", "job", "submit", f"--address={dashboard}", "--", "python", f"jobs/{verb}.py", *options]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finished(process: subprocess.Popen[str], *, succeeds: bool = True) -> str:
    output = process.communicate()[0]
    assert (process.returncode == 0) == succeeds, output
    return output


@contextmanager
def cluster() -> Iterator[int]:
    head = subprocess.Popen([sys.executable, "cluster/local.py", "--autoscaling"], cwd=ROOT, stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: status_of(f"{DASHBOARD}/api/version") and nodes(head.pid))
        yield head.pid
    finally:
        kill_family(head.pid)


def nodes(head: int) -> int:
    return len(ray_processes(head, "raylet/raylet --"))


def check_training(head: int) -> None:
    print(f"Nodes at first: {nodes(head)}", flush=True)
    running = job("train", *TRAIN, "--out=s3://shop/model")
    wait_until(lambda: running.poll() is not None or locate("s3://shop/model.partial/validated/epochs.json").exists())
    print(f"Nodes in training: {nodes(head)}", flush=True)
    finished(running)

    running = job("train", *TRAIN, "--out=s3://shop/survivor")
    wait_until(locate("s3://shop/survivor.partial/validated/epochs.json").exists)
    ray_processes(head, "RayTrainWorker")[-1].kill()
    assert "Resuming after epoch" in finished(running)
    whole, survivor = (
        raysys.load(f"s3://shop/{name}").audience(["Compact tent"], 600) for name in ("model", "survivor")
    )
    ratios = whole.set_index("user_id")["score"] / survivor.set_index("user_id")["score"]
    print(f"After losing a worker, p(user | item) differs by at most {np.abs(ratios - 1).max():.1e} of itself")
    print(
        finished(job("train", *TRAIN, "--set=train.cpus=8", "--out=s3://shop/x"), succeeds=False)
        .split("error: ")[1]
        .splitlines()[0]
    )


def check_batch_jobs(items: pd.DataFrame, users: pd.DataFrame) -> None:
    model = raysys.load("s3://shop/model")
    for verb, table, expected in (
        ("audience", TABLES[1], model.audience(items)),
        ("embed", TABLES[1], model.embed(items)),
        ("recommend", "--users=s3://shop/log.parquet", model.recommend(users)),
    ):
        finished(job(verb, "--model=s3://shop/model", table, "--workers=2", f"--out=s3://shop/{verb}.parquet"))
        found = pd.read_parquet(f"s3://shop/{verb}.parquet")
        column = "embedding" if verb == "embed" else "score"
        np.testing.assert_allclose(np.stack(found[column]), np.stack(expected[column]), atol=1e-3)
        print(f"jobs/{verb}.py on 2 workers agrees with Python", flush=True)
    finished(job("evaluate", "--model=s3://shop/model", "--workers=2", "--out=s3://shop/report"))
    print("jobs/evaluate.py wrote", sorted(path.name for path in locate("s3://shop/report").iterdir()), flush=True)


def check_serving(head: int, scratch: Path) -> None:
    config, port = yaml.safe_load((ROOT / "serve_configs" / "cpu-cluster.yaml").read_text()), free_port()
    config["http_options"] = {"host": "127.0.0.1", "port": port}
    config["proxy_location"] = "HeadOnly"  # the nodes share this machine's ports
    config["applications"][0]["args"] |= {"shards": 2, "replicas": 1, "max_replicas": 2, "cpus": 0.3}
    (scratch / "serve.yaml").write_text(yaml.safe_dump(config))
    subprocess.run(
        ["serve", "deploy", f"--address={DASHBOARD}", scratch / "serve.yaml"], check=True, capture_output=True
    )
    wait_until(lambda: status_of(f"http://127.0.0.1:{port}/readyz") == 200)
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}/v1", headers={"x-api-key": KEY}, timeout=60, trust_env=False
    ) as client:
        client.post("items", json={"items": [{"id": "new", "text": "Compact tent"}]}).raise_for_status()
        reply = client.post("recommend", json={"users": [{"id": "camping-fan-0"}], "among": ["new"]}).json()
    print(f"serve deploy, on {nodes(head)} nodes: {reply['results']}", flush=True)
    subprocess.run(["serve", "shutdown", "--yes", f"--address={DASHBOARD}"], check=True, capture_output=True)


def main() -> None:
    with object_store("shop") as storage, postgres() as server, tempfile.TemporaryDirectory() as scratch:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with environment(storage | {"RAYSYS_DATABASE": server.new_database(), "RAYSYS_WRITE_KEYS": KEY, "PATH": path}):
            log, items = generate()
            log.to_parquet("s3://shop/log.parquet")
            items.to_parquet("s3://shop/items.parquet")
            with cluster() as head:
                check_training(head)
                check_batch_jobs(items, log)
                check_serving(head, Path(scratch))
                started = time.monotonic()
                wait_until(lambda: nodes(head) == 1)
                print(f"Back to the head alone after {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
