"""Placing new items as a model of format 5 or less placed its own, since its scorer was fitted on those."""

import torch
from torch import Tensor

from raysys.items.description import Read
from raysys.items.neighbours import Neighbours
from raysys.items.placement import Placer


def by_features(items: Read) -> Tensor:
    """Those formats' description of a text."""
    return items.features


class PlacerOfFormat5(Placer):
    """Similar texts say nothing of an item's popularity, or of what is liked with it."""

    def collaborative_neighbours(self, similar: Neighbours) -> Neighbours:
        shape = len(similar.rows), self.trained.together.rows.shape[1]
        return Neighbours(torch.zeros(shape, dtype=torch.int32), torch.zeros(shape))

    def _likeness(self, described: Tensor, regressed: Tensor) -> Tensor:
        return described

    def _surprises(self, predicted: Tensor) -> Tensor:
        return torch.zeros_like(predicted)
