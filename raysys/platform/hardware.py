"""What this machine computes fastest with."""

import torch


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only with native instructions: emulated, it is slower than float32."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def int8_is_fast(device: torch.device) -> bool:
    """Whether products of 8-bit integers beat those of float32."""
    return device.type == "cpu" and torch.cpu._is_avx2_supported()


def has_vnni(device: torch.device) -> bool:
    """Without these instructions, pairs of int8 products are added in 16 bits, which weights beyond 63 overflow."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported()


def loading_dtype(device: torch.device) -> torch.dtype:
    """For inference. A model that needs a GPU has no room for a float32 copy."""
    return training_dtype("auto", device) if device.type == "cuda" else torch.float32
