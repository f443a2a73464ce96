"""An inverted file of 4-bit codes, which finds items by a vector's direction and by a prior, such as their likes."""

import math
from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
import torch
from torch import Tensor

from raysys.index.inverted import widened
from raysys.index.ranked import Ranked
from raysys.platform.locations import Location, drafted, fetched
from raysys.platform.ranges import slices

COMPARED = 4096  # admitted items that a query is compared with, at most
COMPARED_SHARE = 1 / 8  # of a narrow filter's, since reaching them all means passing over every other item
COMPARED_A_HIT = 4  # at least
PRIOR_SCALE = 64.0  # the prior is one more dimension, made small so that lists form by direction
TRAINING_POINTS = 32  # for each list
ADDED_AT_ONCE = 1 << 14

Points = Callable[[np.ndarray], tuple[Tensor, Tensor]]  # from rows to their unit vectors and priors


class DirectionIndex:
    """It never changes, so one thread can search it while another makes its successor."""

    def __init__(self, lists: Any) -> None:
        self.lists = lists

    @classmethod
    def of(cls, rows: np.ndarray, points: Points) -> DirectionIndex:
        count = math.isqrt(len(rows))
        sample = np.random.default_rng(0).permutation(rows)[: count * TRAINING_POINTS]
        training = _coded(*points(sample))
        lists: Any = faiss.index_factory(training.shape[1], f"IVF{count},SQ4", faiss.METRIC_INNER_PRODUCT)
        lists.by_residual, lists.cp.min_points_per_centroid = False, 1
        lists.train(training)
        # The codes' range must cover the rare items whose prior is largest, since they are the likeliest hits.
        priors = torch.cat([points(rows[block])[1] for block in slices(len(rows), ADDED_AT_ONCE)])
        lists.sq.train(_coded(*points(np.append(sample, rows[int(priors.argmax())]))))
        return cls(_filled(lists, rows, points))

    def updated(self, rows: np.ndarray, points: Points) -> DirectionIndex:
        """A copy with these rows, in place of what it had for any of them."""
        lists: Any = faiss.clone_index(self.lists)
        lists.remove_ids(rows)
        return DirectionIndex(_filled(lists, rows, points))

    def search(self, queries: Tensor, prior_weight: float, admitted: np.ndarray, k: int) -> Ranked:
        """By cosine plus the weighted prior. It reads the nearest lists until it has met enough `admitted` [items]."""
        bitmap = np.packbits(admitted, bitorder="little")
        compared = max(COMPARED_A_HIT * k, min(COMPARED, int(COMPARED_SHARE * np.count_nonzero(admitted))))
        only = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
        options = faiss.SearchParametersIVF(nprobe=self.lists.nlist, max_codes=compared, sel=only)  # type: ignore[call-arg]
        weights = torch.full((len(queries),), prior_weight * PRIOR_SCALE)
        scores, rows = map(torch.from_numpy, self.lists.search(widened(queries, weights), k, params=options))
        return Ranked(rows.clamp(min=0), scores.masked_fill(rows < 0, -torch.inf))

    def save(self, path: Location) -> None:
        with drafted(path) as draft:
            faiss.write_index(self.lists, str(draft))

    @classmethod
    def load(cls, path: Location) -> DirectionIndex:
        """Memory-mapped."""
        with fetched(path) as file:
            return cls(faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC))


def _coded(directions: Tensor, priors: Tensor) -> np.ndarray:
    return widened(directions, priors / PRIOR_SCALE)


def _filled(lists: Any, rows: np.ndarray, points: Points) -> Any:
    for block in slices(len(rows), ADDED_AT_ONCE):
        lists.add_with_ids(_coded(*points(rows[block])), rows[block])
    return lists
