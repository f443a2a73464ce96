"""The catalogue's items as they were at one moment. Nothing that came later shows here."""

import time
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.items.catalogue import Catalogue
from raysys.items.trends import Trends


class Moment:
    """Its values are by catalogue row. It is good until the catalogue changes."""

    def __init__(self, catalogue: Catalogue, trends: Trends, at: float, published: np.ndarray) -> None:
        self.catalogue, self.trends, self.at, self.published = catalogue, trends.until(at), at, published
        self.pace, self._numbers = trends.pace, catalogue.numbers.whole().numpy()

    @classmethod
    def of(cls, catalogue: Catalogue, at: float | None = None) -> Moment:
        """By default that of the newest like, unless the clock has not reached it."""
        at = min(catalogue.trends.newest, time.time()) if at is None else at
        key = catalogue.trends, at
        if key not in catalogue.moments:
            catalogue.moments = {key: cls(catalogue, catalogue.trends, at, catalogue.published.whole().numpy())}
        return catalogue.moments[key]

    @cached_property
    def momentum(self) -> Tensor:
        """[HALF_LIVES, items]: the faded likes."""
        return torch.from_numpy(self._by_row(self.trends.momentum)).float()

    @cached_property
    def experience(self) -> Tensor:
        return torch.from_numpy(self._by_row(self.trends.experience)).float()

    @cached_property
    def news(self) -> Tensor:
        """[items]: the likes that the model was not fitted on."""
        return torch.from_numpy(self._by_row(self.trends.news)).float()

    @cached_property
    def likes(self) -> Tensor:
        return self.catalogue.columns.likes.whole() + self.news

    @cached_property
    def comebacks(self) -> Tensor:
        return torch.from_numpy(self._by_row(self.trends.comebacks)).float()

    @cached_property
    def appeared(self) -> np.ndarray:
        """When each item was published or first liked, whichever came first; NaN if neither is known."""
        first_liked = self._by_row(self.trends.first_times, np.nan)
        fitted = self.catalogue.columns.first_liked.whole().numpy()
        return np.fmin(self.published, np.fmin(first_liked, np.where(self.catalogue.cold.numpy(), np.nan, fitted)))

    @cached_property
    def ages(self) -> Tensor:
        """[items], in windows of seconds. None is older than the log, and an item without a date is that old."""
        seconds = np.fmin(self.at - self.appeared, self.pace.span).clip(min=0)
        return torch.from_numpy(seconds / self.pace.seconds).float()

    @cached_property
    def exposures(self) -> Tensor:
        """[items]: the windows of the site's likes since each appeared."""
        return torch.from_numpy(self.windows_since(self.appeared)).float()

    @cached_property
    def is_fresh(self) -> Tensor:
        """[items]: those without a like that appeared within the last window."""
        return (self.likes == 0) & (self.exposures < 1) & torch.from_numpy(~np.isnan(self.appeared))

    def windows_since(self, times: np.ndarray) -> np.ndarray:
        """Of the site's likes. What has no time is the oldest."""
        return self.trends.likes_since(np.nan_to_num(times, nan=-np.inf)) / self.pace.window

    def peers(self, liked: sparse.csr_array, most: int, power: int) -> sparse.csr_array:
        """`Trends.peers`, from weights [n, items]."""
        shape = liked.shape[0], self.catalogue.numbered
        by_number = sparse.csr_array((liked.data, self._numbers[liked.indices], liked.indptr), shape)
        return self.trends.peers(by_number, most, power)

    def liked_by(self, peers: sparse.csr_array, half_life: float) -> Tensor:
        """[n, items]."""
        return torch.from_numpy(self._by_row(self.trends.liked_by(peers, half_life)))

    def _by_row(self, by_number: np.ndarray, blank: float = 0) -> np.ndarray:
        values = np.full((*by_number.shape[:-1], len(self._numbers)), blank, by_number.dtype)
        trained = min(len(self.catalogue.trained), by_number.shape[-1])
        values[..., :trained] = by_number[..., :trained]
        later = trained + np.flatnonzero(self._numbers[trained:] < by_number.shape[-1])
        values[..., later] = by_number[..., self._numbers[later]]
        return values
