"""The device that a loaded model may compute on."""

import sys

import torch


def usable_device() -> torch.device:
    return torch.device("cuda" if _may_use_gpu() and torch.cuda.is_available() else "cpu")


def _may_use_gpu() -> bool:
    """Not in a Ray actor or task that reserved none. Ray lets it see every GPU of its node, which others reserved."""
    ray = sys.modules.get("ray")  # a process that has not imported it is no worker, and is spared the time
    if ray is None or not ray.is_initialized():
        return True
    from raysys.cluster.ray_internals import is_worker

    return not is_worker() or bool(ray.get_gpu_ids())
