"""How some items stand at one moment: their likes, their momentum and their age."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from raysys.items.catalogue import Catalogue
from raysys.items.columns import Column
from raysys.items.trends import Trends


class Standing:
    """Each value is shaped like the `rows`, or without them is of every item."""

    def __init__(self, catalogue: Catalogue, trends: Trends, at: float, published: Column, rows: Tensor | None) -> None:
        self.rows, self._columns, self._trends = rows, catalogue.columns, trends
        self._at, self._published = at, published
        self._liked = trends.of_items(catalogue.numbers.by_row.gather(rows).numpy())

    @cached_property
    def cold(self) -> Tensor:
        """Whether the model was fitted on no like of the item."""
        return self._columns.likes.gather(self.rows) == 0

    @cached_property
    def news(self) -> Tensor:
        """The likes that the model was not fitted on."""
        return torch.from_numpy(self._liked.news()).float()

    @cached_property
    def likes(self) -> Tensor:
        return self._columns.likes.gather(self.rows) + self.news

    @cached_property
    def log_likes(self) -> Tensor:
        """Of the fitted likes, which for a cold item are predicted from its text, and those since."""
        return torch.logaddexp(self._columns.popularity.gather(self.rows), self.news.log())

    @cached_property
    def momentum(self) -> Tensor:
        """[HALF_LIVES, ...]: the faded likes."""
        return torch.from_numpy(self._liked.momentum()).float()

    @cached_property
    def experience(self) -> Tensor:
        return torch.from_numpy(self._liked.experience()).float()

    @cached_property
    def comebacks(self) -> Tensor:
        return torch.from_numpy(self._liked.comebacks()).float()

    @cached_property
    def appeared(self) -> np.ndarray:
        """When each item was published or first liked, whichever came first; NaN if neither is known."""
        fitted = self._columns.first_liked.gather(self.rows).masked_fill(self.cold, torch.nan).numpy()
        return np.fmin(self._published.gather(self.rows).numpy(), np.fmin(self._liked.first_times(), fitted))

    @cached_property
    def ages(self) -> Tensor:
        """In windows of seconds. None is older than the log, and an item without a date is that old."""
        pace = self._trends.pace
        return torch.from_numpy(np.fmin(self._at - self.appeared, pace.span).clip(min=0) / pace.seconds).float()

    @cached_property
    def exposures(self) -> Tensor:
        """The windows of the site's likes since each appeared."""
        return torch.from_numpy(self._trends.windows_since(self.appeared)).float()

    @cached_property
    def is_fresh(self) -> Tensor:
        """Whether it has no like, and appeared within the last window."""
        return (self.likes == 0) & (self.exposures < 1) & torch.from_numpy(~np.isnan(self.appeared))
