"""Running a function on the Ray Train workers that the settings ask for."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from datetime import timedelta

import psutil
import ray
import ray.train
import torch.distributed as dist
from ray.data import Dataset, ExecutionOptions
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchTrainer

from raysys.cluster.capacity import Workers
from raysys.cluster.ray_internals import ran_out_of_memory, torch_config_without_process_group
from raysys.errors import RaysysError, first_line

PATIENCE = timedelta(hours=2)  # of a worker that waits for the others


class WorkerError(RaysysError):
    """A worker died or broke, through no fault of the input."""


def _point_gloo_at(address: str) -> None:
    """Gloo otherwise listens at the address of the host's name, which Debian and Ubuntu put on loopback."""
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _join(backend: str) -> None:
    """Make the process group. Ray's own would listen on every interface, and asks for no token."""
    place, address = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = place.get_world_rank(), place.get_world_size()
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)  # type: ignore[misc]
    descriptor = listener.detach() if listener else None
    store = dist.TCPStore(host, port, size, rank == 0, PATIENCE, master_listen_fd=descriptor)
    variables = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": place.get_local_rank()}
    os.environ.update({name: str(value) for name, value in variables.items()})
    _point_gloo_at(address)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=PATIENCE)


def run_on_workers(function: Callable[[], None], workers: Workers, datasets: dict[str, Dataset]) -> None:
    """Each worker can stream every dataset whole, in its order."""
    cuda = workers.device == "cuda"

    def joined() -> None:
        _join("cpu:gloo,cuda:nccl" if cuda else "gloo")
        function()

    interrupt = signal.getsignal(signal.SIGINT)
    try:
        # Checkpoints are the job's own, so Ray Train's folder need not be shared.
        with tempfile.TemporaryDirectory(prefix="raysys-") as storage:
            TorchTrainer(
                joined,
                torch_config=torch_config_without_process_group(),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=workers.size, use_gpu=cuda, resources_per_worker={"CPU": workers.cpus or 0.01}
                ),
                datasets=dict(datasets),
                dataset_config=ray.train.DataConfig([], ExecutionOptions(preserve_order=True)),
                run_config=ray.train.RunConfig(storage_path=storage),
            ).fit()
    except ray.train.TrainingFailedError as error:
        raise _explained(error) from error
    except SystemExit as error:
        # Ray Train turns Ctrl-C into a silent exit.
        raise KeyboardInterrupt if error.code in (0, 1) else error from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)


def _explained(error: Exception) -> RaysysError:
    """A `WorkerError` only if another try could succeed."""
    causes = list(getattr(error, "worker_failures", {}).values()) or [error]
    for cause in causes:
        if isinstance(cause, RaysysError):
            return cause
    if any(map(ran_out_of_memory, causes)):
        return RaysysError("a training worker ran out of memory; add nodes and train.workers, then --resume")
    return WorkerError(f"a training worker failed: {first_line(causes[0])}")
