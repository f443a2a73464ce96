"""Running a function on the Ray Train workers that the settings ask for."""

import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ray
import ray.train
from ray.data import Dataset, ExecutionOptions
from ray.train.torch import TorchConfig, TorchTrainer

from raysys.config import TrainSettings
from raysys.errors import InputError, RaysysError, first_line


class Workers(NamedTuple):
    size: int
    device: str
    cpus: float  # reserved for each

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def choose_workers(settings: TrainSettings) -> Workers:
    """Workers divide the CPUs among them. Samples are materialised beforehand, so Ray Data needs none meanwhile."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "cpu"
    count = settings.workers or (max(1, gpus) if device == "cuda" else 1)
    if device == "cuda":
        if count > gpus:
            raise InputError(
                f"{count} CUDA workers need {count} GPUs and Ray has {gpus}; see train.workers and train.device"
            )
        return Workers(count, device, min(node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU")) // 1)
    sizes = [int(node.get("CPU", 0)) for node in nodes]
    free = ray.available_resources().get("CPU", 0)
    fitting = (cpus for cpus in range(max(sizes), 0, -1) if sum(size // cpus for size in sizes) >= count)
    return Workers(count, device, next((cpus for cpus in fitting if cpus * count <= free), 0))


def run_on_workers(function: Callable[[], None], workers: Workers, datasets: dict[str, Dataset], storage: Path) -> None:
    """Each worker can stream every dataset whole, in its order."""
    cuda = workers.device == "cuda"
    trainer = TorchTrainer(
        lambda: function(),
        torch_config=TorchConfig(backend="cpu:gloo,cuda:nccl" if cuda else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.size, use_gpu=cuda, resources_per_worker={"CPU": workers.cpus or 0.01}
        ),
        datasets=dict(datasets),
        dataset_config=ray.train.DataConfig([], ExecutionOptions(preserve_order=True)),
        run_config=ray.train.RunConfig(storage_path=str(storage)),
    )
    interrupt = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit()
    except ray.train.TrainingFailedError as error:
        causes = list(getattr(error, "worker_failures", {}).values()) or [error]
        known = [cause for cause in causes if isinstance(cause, RaysysError)]
        raise (known or [RaysysError(f"a training worker failed: {first_line(causes[0])}")])[0] from error
    except SystemExit as error:
        # Ray Train turns Ctrl-C into a silent exit.
        raise KeyboardInterrupt if error.code in (0, 1) else error from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)
