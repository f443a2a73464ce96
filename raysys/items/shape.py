"""How much a catalogue keeps of each item."""

from typing import NamedTuple

import torch

from raysys.config import Settings
from raysys.platform.rows import Tensors


class Shape(NamedTuple):
    anchors: int  # the most liked items, by which others are placed; they bound the time that placing one takes
    sketched: int | None  # dimensions in which all of those are compared with an item, if not in every one
    slots: int  # the most liked items, which have weights of their own in the networks of next likes
    semantic: int  # neighbours of each kind
    lexical: int
    collaborative: int
    dtype: torch.dtype  # of vectors, and of the neighbours' weights

    def stored(self, columns: Tensors) -> Tensors:
        """Some of a catalogue's, with the wide ones in this precision."""
        return {
            name: column.to(self.dtype) if column.dim() > 1 and column.is_floating_point() else column
            for name, column in columns.items()
        }


FULL = Shape(1 << 15, None, 1 << 15, 100, 100, 64, torch.float32)
COMPACT = Shape(1 << 13, 192, 1 << 13, 16, 0, 24, torch.float16)


def shape_of(settings: Settings) -> Shape:
    return COMPACT if settings.catalogue.compact else FULL
