"""What the cluster has, and what its autoscaler could add. Ray itself waits for ever on a request beyond that."""

from typing import NamedTuple

import ray
from ray._private.state import state

from raysys.config import TrainSettings
from raysys.errors import InputError

Resources = dict[str, float]

UNLIMITED = 10_000  # nodes of a group that has no maximum


def running_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def largest_cluster() -> list[Resources]:
    """The nodes with every autoscaling group at its maximum, or else those that are up."""
    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    planned = [dict(it.resources) for it in groups for _ in range(UNLIMITED if it.max_count < 0 else it.max_count)]
    return max(running_nodes(), planned, key=len)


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
