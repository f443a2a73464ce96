"""jobs/, serve_configs/ and cluster/, used as docs/clusters.md says. benchmarks/ adds several nodes."""

import gzip
import runpy
import shlex
import subprocess
import tempfile

import httpx
import kubernetes_validate
import pandas as pd
import pytest
import ray
import typer
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

import raysys
from benchmarks.services import free_port, ray_processes, status_of, wait_until
from raysys.cli import app
from raysys.cluster import capacity
from raysys.config import TrainSettings
from raysys.errors import InputError
from raysys.platform.locations import locate, write_whole
from raysys.platform.process import environment
from raysys.serving import app as serving
from raysys.serving.arguments import ServiceArguments
from tests.platform.limited import limited_store
from tests.processes import ROOT, own_environment

IMAGE = f"rayproject/ray:{ray.__version__.rpartition('.')[0]}.0-py314-cu130"


def check_serve_config(text):
    (application,) = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
    assert application.import_path == "raysys.serving.app:build"
    return ServiceArguments.from_config(application.args)


def test_the_autoscaling_file_is_valid_and_scales_from_zero():
    config = prepare_config(yaml.safe_load((ROOT / "cluster" / "autoscaling.yaml").read_text()))
    validate_config(config)
    assert [config["available_node_types"][group]["min_workers"] for group in ("cpu", "gpu")] == [0, 0]


def test_every_aws_node_gets_an_image_for_cuda_13_and_a_role():
    config = yaml.safe_load((ROOT / "cluster" / "autoscaling.yaml").read_text())
    for group in config["available_node_types"].values():
        assert group["node_config"]["ImageId"].endswith("/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id")
        assert group["node_config"]["IamInstanceProfile"]["Name"] in (ROOT / "docs" / "clusters.md").read_text()
    assert config["docker"]["image"] == IMAGE
    assert f"FROM {IMAGE}\n" in (ROOT / "cluster" / "Dockerfile").read_text()


@pytest.mark.parametrize("name", ["local", "cpu-cluster", "gpu-cluster"])
def test_the_serve_files_are_valid(name):
    arguments = check_serve_config((ROOT / "serve_configs" / f"{name}.yaml").read_text())
    assert (bool(arguments.max_replicas), bool(arguments.gpus)) == (name != "local", name == "gpu-cluster")


@pytest.mark.parametrize(("name", "key"), [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")])
def test_the_kuberay_manifests_are_valid(name, key):
    spec = yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())["spec"]
    derived = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": name, "namespace": "a"}, "spec": spec[key]})
    groups = derived["available_node_types"]
    assert (groups["cpu"]["min_workers"], groups["gpu"]["min_workers"], groups["gpu"]["resources"]["GPU"]) == (0, 0, 1)
    (stated,) = spec[key]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"]
    for group, size in yaml.safe_load(stated["value"]).items():
        assert size["max_workers"] == groups[group]["max_workers"]
        assert size["resources"].items() <= groups[group]["resources"].items()
    for group in (spec[key]["headGroupSpec"], *spec[key]["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.latest_version(), strict=True)
    if name == "rayservice":
        check_serve_config(spec["serveConfigV2"])
    else:
        typer.main.get_command(app).commands["train"].make_context("train", shlex.split(spec["entrypoint"])[2:])


@pytest.mark.parametrize(("name", "key"), [("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")])
def test_kuberay_gives_the_cluster_a_token(name, key):
    cluster = yaml.safe_load((ROOT / "cluster" / f"{name}.yaml").read_text())["spec"][key]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f":{cluster['rayVersion']}-" in IMAGE  # KubeRay refuses a token unless the version is stated


def test_the_crd_check_names_unknown_fields_and_wrong_types():
    fields = {"entrypoint": {"type": "integer"}, "rayClusterSpec": {"type": "object"}}
    schema = {"properties": {"apiVersion": {}, "kind": {}, "metadata": {}, "spec": {"properties": fields}}}
    versions = [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]
    faults = runpy.run_path(str(ROOT / "cluster" / "check_crds.py"))["faults"]
    wrong, unknown = faults({"spec": {"group": "ray.io", "names": {"kind": "RayJob"}, "versions": versions}})
    assert "spec.entrypoint" in wrong and "shutdownAfterJobFinishes" in unknown


def test_the_image_copies_files_that_exist():
    lines = [line.split() for line in (ROOT / "cluster" / "Dockerfile").read_text().splitlines()]
    copied = [name for line in lines if line[:1] == ["COPY"] for name in line[2:-1]]
    assert "jobs" in copied and all((ROOT / name).exists() for name in copied)


def test_what_a_cluster_cannot_give_is_refused(model, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="with 4096 CPU each"):
        capacity.choose_workers(TrainSettings(cpus=4096, device="cpu"))
    arguments = {"model": str(model.folder), "database": str(tmp_path / "a.db")}
    with pytest.raises(InputError, match="64 GPU"):
        serving.build(arguments | {"gpus": 64})
    monkeypatch.setattr(serving, "largest_cluster", lambda: [{}, {}])
    with pytest.raises(InputError, match="SQLite cannot serve a cluster"):
        serving.build(arguments)


def test_jobs_on_an_object_store_outlive_a_worker_and_serve_deploy_serves(model, shop, small, tmp_path):
    """The only credentials are a profile in ~/.aws, which is limited to a prefix of the bucket."""
    port, dashboard, http = free_port(), free_port(), free_port()
    address = f"--address=http://127.0.0.1:{dashboard}"
    with (
        limited_store("shop", "team/", tmp_path) as storage,
        environment(storage),
        tempfile.TemporaryDirectory() as short,  # Ray's socket paths have a length limit
        own_environment(
            RAYSYS_MODEL="s3://shop/team/model", RAYSYS_DATABASE=f"{short}/a.db", RAY_TMPDIR=short
        ) as variables,
    ):
        ports = [f"--port={port}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
        ports += [f"--ray-client-server-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        head = subprocess.Popen(["python", "cluster/local.py", *ports], cwd=ROOT, env=variables)
        # Not by pandas, whose S3 client ignores a profile's endpoint and would turn to AWS.
        tables = {
            "log/a.parquet": shop[0][:1000].to_parquet(),
            "log/b.csv.gz": gzip.compress(shop[0][1000:].to_csv(index=False).encode()),
            "items.parquet": shop[1].to_parquet(),
        }
        for name, content in tables.items():
            write_whole(locate(f"s3://shop/team/{name}"), content)
        wait_until(lambda: status_of(f"http://127.0.0.1:{dashboard}/api/version"))

        def submit(verb, *options):
            command = ["ray", "job", "submit", address, "--", "python", f"jobs/{verb}.py", *options]
            return subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)

        values = [f"--set={key}={value}" for key, value in (small | {"train.workers": 2}).items()]
        job = submit(
            "train",
            "--interactions=s3://shop/team/log",
            "--items=s3://shop/team/items.parquet",
            "--out=s3://shop/team/model",
            *values,
        )
        wait_until(
            lambda: job.poll() is not None or locate("s3://shop/team/model.partial/validated/epochs.json").exists()
        )
        for worker in ray_processes(head.pid, "RayTrainWorker")[-1:]:
            worker.kill()
        output = job.communicate(timeout=900)[0]
        assert job.returncode == 0 and "Resuming after epoch" in output, output
        assert not locate("s3://shop/team/model.partial").exists()

        config = tmp_path / "local.yaml"
        config.write_text((ROOT / "serve_configs" / "local.yaml").read_text().replace("port: 8000", f"port: {http}"))
        subprocess.run(["serve", "deploy", address, config], env=variables, check=True)
        survivor = raysys.load("s3://shop/team/model")
        pd.testing.assert_frame_equal(survivor.recommend(shop[0][:99]), model.recommend(shop[0][:99]), atol=1e-3)
        wait_until(lambda: status_of(f"http://127.0.0.1:{http}/readyz") == 200)
        body = {"items": [{"id": "0", "text": "Compact tent"}], "k": 5}
        reply = httpx.post(f"http://127.0.0.1:{http}/v1/audience", json=body, trust_env=False).json()
    found, expected = pd.DataFrame(reply["results"][0]["users"]), model.audience(["Compact tent"], k=5)
    assert found["id"].tolist() == expected["user_id"].tolist()
    assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), rel=1e-3)
