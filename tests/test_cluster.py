"""jobs/, serve_configs/ and cluster/, used as docs/clusters.md says."""

import subprocess
import tempfile

import httpx
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

import raysys
from tests.processes import ROOT, free_port, own_environment, wait_until


def answers(url):
    try:
        return httpx.get(url, trust_env=False).status_code
    except httpx.TransportError:
        return None


def test_the_autoscaling_file_is_valid_and_scales_from_zero():
    config = prepare_config(yaml.safe_load((ROOT / "cluster" / "autoscaling.yaml").read_text()))
    validate_config(config)
    assert [config["available_node_types"][group]["min_workers"] for group in ("cpu", "gpu")] == [0, 0]


def test_a_submitted_job_trains_and_serve_run_serves(shop, small, tmp_path):
    shop[0].to_parquet(tmp_path / "log.parquet")
    shop[1].to_parquet(tmp_path / "items.parquet")
    port, dashboard, http = free_port(), free_port(), free_port()
    with (
        tempfile.TemporaryDirectory() as short,  # Ray's socket paths have a length limit
        own_environment(HOME=str(tmp_path), RAYSYS_MODEL=str(tmp_path / "model"), RAY_TMPDIR=short) as variables,
    ):
        ports = [f"--port={port}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
        ports += [f"--ray-client-server-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        subprocess.Popen(["python", "cluster/local.py", *ports], cwd=ROOT, env=variables)
        wait_until(lambda: answers(f"http://127.0.0.1:{dashboard}/api/version"))

        options = ["--interactions", tmp_path / "log.parquet", "--items", tmp_path / "items.parquet"]
        options += ["--out", tmp_path / "model", *(f"--set={key}={value}" for key, value in small.items())]
        submit = ["ray", "job", "submit", f"--address=http://127.0.0.1:{dashboard}", "--", "python", "jobs/train.py"]
        job = subprocess.run([*submit, *options], cwd=ROOT, env=variables, capture_output=True, text=True, timeout=300)
        assert job.returncode == 0, job.stdout + job.stderr
        assert "Saved model" in job.stdout

        config = tmp_path / "local.yaml"
        config.write_text((ROOT / "serve_configs" / "local.yaml").read_text().replace("port: 8000", f"port: {http}"))
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        subprocess.Popen(["serve", "run", f"--address=127.0.0.1:{port}", config], env=variables)
        wait_until(lambda: answers(f"http://127.0.0.1:{http}/readyz") == 200)
        body = {"items": [{"id": "0", "text": "Compact tent"}], "k": 5}
        users = httpx.post(f"http://127.0.0.1:{http}/v1/audience", json=body, trust_env=False).json()["results"][0][
            "users"
        ]
    expected = raysys.load(tmp_path / "model").audience(["Compact tent"], k=5)
    assert [user["id"] for user in users] == expected["user_id"].tolist()
    assert [user["score"] for user in users] == pytest.approx(expected["score"].tolist(), rel=1e-4)
