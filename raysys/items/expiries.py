"""Which items have not expired. The times are read again only once one of them has passed."""

import math

import numpy as np
import torch

from raysys.items.columns import Column


class Expiries:
    def __init__(self, times: np.ndarray) -> None:
        self._times, self._is_unexpired = Column(torch.from_numpy(times)), Column(torch.tensor(times > 0))
        self._checked, self._next = -math.inf, -math.inf

    def add_row(self) -> None:
        self._times.add_row()
        self._is_unexpired.add_row()

    def put(self, row: int, time: float) -> None:
        self._times.put(row, time)
        self._is_unexpired.put(row, time > self._checked)
        if time > self._checked:
            self._next = min(self._next, time)

    def unexpired(self, now: float) -> np.ndarray:
        """[items]."""
        if not self._checked <= now < self._next:
            times = self._times.whole()
            self._is_unexpired = Column(times > now)
            self._checked, self._next = now, float(times.where(times > now, math.inf).min())
        return self._is_unexpired.whole().numpy()
