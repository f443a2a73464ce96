"""Each of these fails when Ray moves or renames a private name that raysys relies on."""

import inspect
from types import SimpleNamespace

import ray
from ray._private import ray_constants, worker
from ray.serve import context
from ray.serve._private.client import ServeControllerClient
from ray.train.torch.config import _TorchBackend
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.train.v2.api.exceptions import WorkerGroupError

from raysys.cluster import ray_internals
from raysys.training.ray_train import WorkerError, _explained


def test_the_switches_exist_and_are_put_back():
    before = ray_constants.ENABLE_RAY_CLUSTER, worker._worker_logs_enabled
    with ray_internals.local_and_silent():
        assert (ray_constants.ENABLE_RAY_CLUSTER, worker._worker_logs_enabled) == (False, False)
    assert (ray_constants.ENABLE_RAY_CLUSTER, worker._worker_logs_enabled) == before


def test_the_backend_replaces_the_method_that_makes_rays_process_group():
    backend = ray_internals.torch_config_without_process_group().backend_cls
    assert "_setup_torch_process_group" in inspect.getsource(_TorchBackend.on_start)
    assert backend.on_start is not _TorchBackend.on_start
    assert backend().on_start(None, None) is None


def test_a_worker_that_ran_out_of_memory_is_told_from_one_that_died():
    def failure(cause):
        return _explained(WorkerGroupError("failed", {0: WorkerHealthCheckFailedError("no answer", cause)}))

    assert "ran out of memory" in str(failure(ray.exceptions.OutOfMemoryError("the node was running low on memory")))
    assert isinstance(failure(RuntimeError("killed")), WorkerError)


def test_the_proxys_host_is_in_serves_client(monkeypatch):
    assert isinstance(ServeControllerClient.http_config, property)
    client = SimpleNamespace(http_config=ray.serve.HTTPOptions(host="127.0.0.2"))
    monkeypatch.setattr(context, "_get_global_client", lambda: client)
    assert ray_internals.proxy_host() == "127.0.0.2"


def test_a_running_ray_names_its_head_knows_its_workers_and_keeps_its_token(local_ray):
    ray_internals.forget_token()
    assert ray_internals.HEAD_RESOURCE in ray.cluster_resources()
    assert not ray_internals.is_worker()
    assert ray.get(ray.remote(num_cpus=0)(ray_internals.is_worker).remote())
