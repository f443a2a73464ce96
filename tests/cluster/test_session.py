"""What the processes of a Ray that raysys starts can see."""

import json
import os
import subprocess
import sys

import pytest

from raysys.cluster.session import private_home
from raysys.platform.locations import locate, write_whole
from raysys.platform.process import environment
from raysys.training.ray_train import _point_gloo_at
from tests.platform.limited import limited_store
from tests.processes import ROOT, own_environment

SETTINGS = {
    ".pgpass": "*:*:*:shop:password",
    ".postgresql/root.crt": "certificate",
    ".cache/huggingface/token": "hub-token",
    "ray_bootstrap_config.yaml": "cluster_name: mine",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name, text in SETTINGS.items():
        write_whole(folder / name, text.encode())
    return folder


@pytest.fixture(scope="module")
def seen(home):
    with (
        limited_store("shop", "team/", home) as profile,
        environment(profile),
        own_environment(RAY_OVERRIDE_RESOURCES='{"GPU": 1}') as variables,
    ):
        write_whole(locate("s3://shop/team/log.csv"), b"rows")
        for name in ("HF_HOME", "HF_TOKEN", "XDG_CACHE_HOME", "CUDA_VISIBLE_DEVICES"):
            variables.pop(name, None)
        output = subprocess.check_output(
            [sys.executable, "tests/cluster/embedded.py"], cwd=ROOT, env=variables, timeout=600
        )
    return json.loads(output.splitlines()[-1])


@pytest.mark.ray
def test_workers_find_the_settings_in_the_users_home(seen, home):
    assert seen["home"] == {
        "table": "rows",
        "token": "hub-token",
        ".pgpass": SETTINGS[".pgpass"],
        ".postgresql/root.crt": "certificate",
        "ray_bootstrap_config.yaml": "{}",
    }
    assert {name: (home / name).read_text() for name in SETTINGS} == SETTINGS


@pytest.mark.ray
def test_only_an_actor_that_reserved_a_gpu_uses_one(seen):
    assert (seen["plain"], seen["reserving"], seen["driver"]) == ("cpu", "cuda", "cuda")


def test_an_account_without_a_home_gets_a_private_one(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "absent"))
    assert private_home(tmp_path)["HOME"] == str(tmp_path)


@pytest.mark.parametrize(("given", "used"), [({}, ("lo", "lo0")), ({"GLOO_SOCKET_IFNAME": "ib0"}, ("ib0",))])
def test_gloo_listens_where_ray_does_unless_told_otherwise(monkeypatch, given, used):
    monkeypatch.setattr(os, "environ", dict(given))
    _point_gloo_at("127.0.0.1")
    assert os.environ["GLOO_SOCKET_IFNAME"] in used
