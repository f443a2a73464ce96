"""Collectives between the workers that each own a range of user rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from raysys.platform.ranges import share


class _Sum(torch.autograd.Function):
    """Every worker's loss may depend on the sum, so its gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.forward(ctx, gradient)


@dataclass(frozen=True)
class Group:
    """This process's place among the workers. The default is a process on its own.

    The objective is the sum of the workers' local losses; `sum` and `gather` differentiate accordingly.
    """

    rank: int = 0
    size: int = 1

    def share(self, total: int) -> range:
        return share(total, self.rank, self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        return tensor if self.size == 1 else _Sum.apply(tensor)

    def gather(self, rows: Tensor, total: int) -> Tensor:
        """Join every worker's `share(total)` of rows. Shares may be uneven or empty."""
        if self.size == 1:
            return rows
        mine = self.share(total)
        before, after = (rows.new_zeros(count, *rows.shape[1:]) for count in (mine.start, total - mine.stop))
        return self.sum(torch.cat([before, rows, after]))

    def stack(self, tensor: Tensor) -> Tensor:
        """Every worker's tensor, along a new first dimension."""
        return self.gather(tensor[None], self.size)

    def sum_gradients(self, parameters: Iterable[torch.nn.Parameter]) -> None:
        """For parameters of which every worker has a copy."""
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad = self.sum(parameter.grad)

    def everyone[T](self, value: T) -> list[T]:
        """Every worker's value of any picklable type."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def chained[T](self, values: list[T]) -> list[T]:
        """Every worker's values, one worker after another."""
        return [value for own in self.everyone(values) for value in own]

    def first[T](self, value: T) -> T:
        """The first worker's value, for decisions that all must share."""
        return self.everyone(value)[0]

    def once[T](self, compute: Callable[[], T]) -> T:
        """What the first worker computes for all."""
        return self.first(compute() if self.rank == 0 else None)  # type: ignore[return-value]

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()
