from types import SimpleNamespace

import pytest
import ray
import yaml

from raysys.cluster import capacity


@pytest.fixture
def scans(local_ray, tmp_path, monkeypatch):
    """An autoscaler seems to run with the file tmp_path/cluster.yaml. The result grows with each scan for it."""
    words = [f"--gcs-address={ray.get_runtime_context().gcs_address}", f"--autoscaling-config={tmp_path}/cluster.yaml"]
    scans = []
    monkeypatch.setattr(
        capacity,
        "psutil",
        SimpleNamespace(process_iter=lambda _: scans.append(1) or [SimpleNamespace(info={"cmdline": words})]),
    )
    capacity._autoscaler_file.cache_clear()
    yield scans
    capacity._autoscaler_file.cache_clear()


def test_the_processes_are_scanned_once_and_the_autoscalers_file_is_read_each_time(scans, tmp_path):
    for most in (2, 5):
        groups = {"head": {}, "cpu": {"max_workers": most, "resources": {"CPU": 4}}}
        (tmp_path / "cluster.yaml").write_text(yaml.dump({"head_node_type": "head", "available_node_types": groups}))
        assert len(capacity.largest_cluster()) == 1 + most
    assert len(scans) == 1
