"""How much a catalogue keeps of each item."""

from typing import NamedTuple

import torch

from raysys.config import Settings


class Shape(NamedTuple):
    anchors: int  # the most liked items, by which others are placed; they bound the time that placing one takes
    slots: int  # the most liked items, which have weights of their own in the networks of next likes
    semantic: int  # neighbours of each kind
    lexical: int
    collaborative: int
    dtype: torch.dtype  # of vectors, and of the neighbours' weights


FULL = Shape(1 << 15, 1 << 15, 100, 100, 64, torch.float32)
COMPACT = Shape(1 << 13, 1 << 13, 16, 0, 24, torch.float16)


def shape_of(settings: Settings) -> Shape:
    return COMPACT if settings.catalogue.compact else FULL
