"""Running a model over many texts, in batches of similar length."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from raysys.platform.threads import pool_size, side_by_side

Tokens = list[int]

BATCH_TOKENS = {"cpu": 384, "cuda": 32768}
THREAD_TOKENS = 96  # with fewer, a thread spends its time on reading the weights


def in_batches(
    model: Callable[[list[int]], Tensor], tokens: list[Tokens], device: torch.device, *, padded: bool
) -> Iterator[tuple[list[int], Tensor]]:
    """Each batch's indices into `tokens`, and what `model` makes of those indices, without gradients."""
    order, budget = sorted(range(len(tokens)), key=lambda index: -len(tokens[index])), BATCH_TOKENS[device.type]
    lengths, model = [len(tokens[index]) for index in order], torch.no_grad()(model)
    batches = [order[part] for part in (_padded if padded else _even)(lengths, budget)]
    return zip(batches, (map if padded else side_by_side)(model, batches), strict=True)  # type: ignore[operator]


def pad_rows(rows: list[Tokens], filler: int) -> tuple[Tensor, Tensor]:
    """Ids [rows, length], filled on the right, and the mask of those that are no padding."""
    lengths = torch.tensor([len(row) for row in rows])
    length = int(lengths.max())
    ids = torch.tensor([row + [filler] * (length - len(row)) for row in rows])
    return ids, (torch.arange(length) < lengths[:, None]).long()


def _padded(lengths: list[int], budget: int) -> Iterator[slice]:
    """At most `budget` tokens each, after padding."""
    start = 0
    while start < len(lengths):
        yield slice(start, start := start + max(1, budget // lengths[start]))


def _even(lengths: list[int], budget: int) -> Iterator[slice]:
    """About as many tokens each, and as many batches for each thread of the pool."""
    total = sum(lengths)
    count = pool_size() * math.ceil(total / budget / pool_size()) if total >= THREAD_TOKENS * pool_size() else 1
    middles = np.cumsum(lengths) - np.array(lengths) / 2
    cuts = np.unique(middles.searchsorted(np.linspace(0, total, count + 1))).tolist()
    return (slice(start, stop) for start, stop in pairwise(cuts))
