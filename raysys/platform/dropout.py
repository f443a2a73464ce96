"""Dropout from random bytes. On a CPU, torch's draws a whole number for each value, which takes ten times as long."""

import torch
from torch import Tensor


def dropout(values: Tensor, chance: float, training: bool) -> Tensor:
    """The `chance` is rounded to a 256th."""
    if not training:
        return values
    words = torch.empty(1 + values.numel() // 8, dtype=torch.int64, device=values.device).random_(-(1 << 63), None)
    draws, dropped = words.view(torch.uint8)[: values.numel()].view(values.shape), round(256 * chance)
    return values * (draws >= dropped).to(values.dtype).mul_(256 / (256 - dropped))
