"""What the cluster has, and what its autoscaler could add. Ray itself waits for ever on a request beyond that."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
import yaml

from raysys.config import TrainSettings
from raysys.errors import InputError

Resources = dict[str, float]

HEAD = "node:__internal_head__"
NODE_TYPES = "RAYSYS_NODE_TYPES"  # for KubeRay, whose autoscaler has no file to read


def running_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _node_types(gcs_address: str) -> dict[str, Any]:
    """On the head node: the autoscaler's groups, which Ray tells no job about."""
    if given := os.environ.get(NODE_TYPES):
        return yaml.safe_load(given)
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.partition("=")[::2] for word in process.info["cmdline"] or [])
        if options.get("--gcs-address") == gcs_address and (path := options.get("--autoscaling-config")):
            config = yaml.safe_load(Path(path).expanduser().read_bytes())
            return {
                name: {"max_workers": config.get("max_workers", 0)} | group
                for name, group in config["available_node_types"].items()
                if name != config["head_node_type"]
            }
    return {}


def largest_cluster() -> list[Resources]:
    """The nodes with every autoscaling group at its maximum, or else those that are up."""
    context, running = ray.get_runtime_context(), running_nodes()
    head = next(node for node in ray.nodes() if node["Alive"] and HEAD in node["Resources"])
    if head["NodeID"] == context.get_node_id():
        groups = _node_types(context.gcs_address)
    else:
        groups = ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(_node_types).remote(context.gcs_address))
    # Ray works out a node's memory when it starts, so a group that states none may have enough.
    planned = [
        {"memory": sys.maxsize} | group.get("resources", {})
        for group in groups.values()
        for _ in range(group["max_workers"])
    ]
    return [head["Resources"], *planned] if planned and len(planned) + 1 >= len(running) else running


def check_room(count: int, needs: Resources, purpose: str) -> None:
    """Refuse `count` processes, each with these needs, that could never all be placed."""
    needs, nodes = {name: amount for name, amount in needs.items() if amount}, largest_cluster()
    room = sum(
        min((int(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items()), default=count) for node in nodes
    )
    if room < count:
        each = " and ".join(f"{amount:g} {name}" for name, amount in needs.items())
        raise InputError(
            f"{purpose} needs {count} process(es) with {each} each, "
            f"and the cluster at its largest ({len(nodes)} node(s)) has room for {room}"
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
    nodes, running = largest_cluster(), running_nodes()
    has_gpus = any(node.get("GPU") for node in nodes)
    device = settings.device if settings.device != "auto" else "cuda" if has_gpus else "cpu"
    check_room(1, {"CPU": 1}, purpose)
    if device == "cuda":
        count = settings.workers or max(1, int(sum(node.get("GPU", 0) for node in running)))
        beside = min((node.get("CPU", 0) // node["GPU"] for node in nodes if node.get("GPU")), default=0)
        workers = Workers(count, device, settings.cpus or beside)
    else:
        count = settings.workers or 1
        sizes = [int(node.get("CPU", 0)) for node in nodes if not node.get("GPU")] or [0]
        sizes = sizes if any(sizes) else [int(node.get("CPU", 0)) for node in nodes]
        # What the caller's own actors hold will not come free.
        free = sum(sizes) if nodes != running else ray.available_resources().get("CPU", 0)
        fitting = (cpus for cpus in range(max(sizes), 0, -1) if sum(size // cpus for size in sizes) >= count)
        workers = Workers(count, device, settings.cpus or next((cpus for cpus in fitting if cpus * count <= free), 0))
    check_room(count, workers.needs, purpose)
    return workers
