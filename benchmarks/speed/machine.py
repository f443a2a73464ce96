"""The most that this machine was seen to do, by which to judge search and encoding."""

import torch

from benchmarks.timing import milliseconds
from raysys.encoders.int8 import Int8Matrix
from raysys.platform.memory import tune_heap


def memory_gigabytes_a_second() -> float:
    block = torch.ones(1 << 28)
    return block.nbytes / milliseconds(block.sum, 9) / 1e6


def int8_teraoperations_a_second() -> float:
    """Of one large product, whose inputs stay in the cache."""
    tune_heap()
    matrix, inputs = Int8Matrix(torch.ones(1024, 2048), torch.ones(1024)), torch.ones(2048, 2048, dtype=torch.uint8)
    return 2 * inputs.numel() * 1024 / milliseconds(lambda: matrix(inputs), 50) / 1e9


def share_of_limits(ms: float, bytes_read: float, operations: float) -> dict[str, str]:
    """For work that took `ms`."""
    found = {
        "GB/s": (bytes_read / ms / 1e6, memory_gigabytes_a_second()),
        "int8 TOP/s": (operations / ms / 1e9, int8_teraoperations_a_second()),
    }
    return {unit: f"{reached:.3g} of {most:.3g}" for unit, (reached, most) in found.items() if reached}
