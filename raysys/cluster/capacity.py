"""What the cluster has, and what its autoscaler could add. Ray itself waits for ever on a request beyond that."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
import yaml

from raysys.cluster.ray_internals import HEAD_RESOURCE
from raysys.config import TrainSettings
from raysys.errors import InputError

Resources = dict[str, float]

NODE_TYPES = "RAYSYS_NODE_TYPES"  # for KubeRay, whose autoscaler has no file to read


def running_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _on_head(head_id: str, function: Callable[[Any], Any], argument: object) -> Any:
    if head_id == ray.get_runtime_context().get_node_id():
        return function(argument)
    return ray.get(ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(function).remote(argument))


def _scan_for_autoscaler_file(gcs_address: str) -> str | None:
    """Ray tells no job about it, but the autoscaler's command line names it."""
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
        if options.get("--gcs-address") == gcs_address and (path := options.get("--autoscaling-config")):
            return path
    return None


@cache
def _autoscaler_file(head_id: str) -> str | None:
    """A head keeps its autoscaler for life. The file's content may change."""
    return _on_head(head_id, _scan_for_autoscaler_file, ray.get_runtime_context().gcs_address)


def _node_types(autoscaler_file: str | None) -> dict[str, Any]:
    """The autoscaler's groups of workers."""
    if given := os.environ.get(NODE_TYPES):
        return yaml.safe_load(given)
    if autoscaler_file is None:
        return {}
    config = yaml.safe_load(Path(autoscaler_file).expanduser().read_bytes())
    return {
        name: {"max_workers": config.get("max_workers", 0)} | group
        for name, group in config["available_node_types"].items()
        if name != config["head_node_type"]
    }


def largest_cluster() -> list[Resources]:
    """The nodes with every autoscaling group at its maximum, or else those that are up."""
    running = running_nodes()
    head = next(node for node in ray.nodes() if node["Alive"] and HEAD_RESOURCE in node["Resources"])
    groups = _on_head(head["NodeID"], _node_types, _autoscaler_file(head["NodeID"]))
    # Ray works out a node's memory when it starts, so a group that states none may have enough.
    planned = [
        {"memory": sys.maxsize} | group.get("resources", {})
        for group in groups.values()
        for _ in range(group["max_workers"])
    ]
    return [head["Resources"], *planned] if planned and len(planned) + 1 >= len(running) else running


def room_for(needs: Resources) -> int:
    """How many processes with these needs the cluster could hold at its largest."""
    needs = {name: amount for name, amount in needs.items() if amount}
    return sum(
        min((int(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items()), default=sys.maxsize)
        for node in largest_cluster()
    )


def check_room(count: int, needs: Resources, purpose: str) -> None:
    """Refuse `count` processes, each with these needs, that could never all be placed."""
    if (room := room_for(needs)) < count:
        each = " and ".join(f"{amount:g} {name}" for name, amount in needs.items() if amount)
        raise InputError(
            f"{purpose} needs {count} process(es) with {each} each, "
            f"and the cluster at its largest ({len(largest_cluster())} node(s)) has room for {room}"
        )


class Workers(NamedTuple):
    size: int
    device: str
    cpus: float  # reserved for each

    @property
    def needs(self) -> Resources:
        return {"CPU": self.cpus, "GPU": float(self.device == "cuda")}

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def choose_workers(
    settings: TrainSettings, purpose: str = "training (train.workers, train.cpus, train.device)"
) -> Workers:
    """Workers divide the CPUs among them. Samples are materialised beforehand, so Ray Data needs none meanwhile."""
    nodes = largest_cluster()
    check_room(1, {"CPU": 1}, purpose)
    has_gpus = any(node.get("GPU") for node in nodes)
    on_gpus = settings.device == "cuda" or (settings.device == "auto" and has_gpus)
    workers = _gpu_workers(settings, nodes) if on_gpus else _cpu_workers(settings, nodes)
    check_room(workers.size, workers.needs, purpose)
    return workers


def _gpu_workers(settings: TrainSettings, nodes: list[Resources]) -> Workers:
    running_gpus = int(sum(node.get("GPU", 0) for node in running_nodes()))
    cpus_a_gpu = min((node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")), default=0)
    return Workers(settings.workers or max(1, running_gpus), "cuda", settings.cpus or cpus_a_gpu)


def _cpu_workers(settings: TrainSettings, nodes: list[Resources]) -> Workers:
    count = settings.workers or 1
    without_gpus = [node for node in nodes if node.get("CPU", 0) >= 1 and not node.get("GPU")]
    sizes = [int(node.get("CPU", 0)) for node in without_gpus or nodes]
    # What the caller's own actors hold will not come free.
    free = sum(sizes) if nodes != running_nodes() else ray.available_resources().get("CPU", 0)

    def all_fit(cpus: int) -> bool:
        return sum(size // cpus for size in sizes) >= count and cpus * count <= free

    return Workers(count, "cpu", settings.cpus or next(filter(all_fit, range(max(sizes), 0, -1)), 0))
