"""What a warm start takes over from an earlier model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.data.items import ItemTexts
from raysys.encoders.features import Standardiser
from raysys.items.columns import Column, ItemColumns
from raysys.model.folder import USERS
from raysys.model.loaded import LoadedModel
from raysys.model.stored import load_statistics
from raysys.users.fitted import likes_of
from raysys.users.segment import open_segments

BLOCK = 1 << 16


class Known(NamedTuple):
    """The texts that an earlier model has read."""

    rows: dict[str, int]
    features: Callable[[np.ndarray], Tensor]  # of rows


@dataclass(frozen=True)
class Previous:
    model: LoadedModel
    items: ItemTexts  # today's

    @property
    def columns(self) -> ItemColumns[Column]:
        return self.model.catalogue.columns

    @cached_property
    def rows(self) -> Tensor:
        """Each of today's items' row in the earlier catalogue, or -1."""
        return torch.from_numpy(self.model.catalogue.rows(self.items.ids))

    @cached_property
    def was_warm(self) -> Tensor:
        """[today's items]."""
        return (self.rows >= 0) & ~self.model.catalogue.cold[self.rows]

    def carried(self, earlier: Tensor, fresh: Tensor) -> Tensor:
        """`fresh` [today's items, ...], with the `earlier` rows of the items that were warm then."""
        return fresh.index_put((self.was_warm,), earlier[self.rows[self.was_warm]].to(fresh.dtype))

    def item_features(self) -> Known:
        standardiser = load_statistics(self.model.saved).standardiser
        return self._known(standardiser, self.columns.features, self.columns.lengths)

    def profile_features(self) -> Known:
        standardiser = self.model.learned.profile_encoder.standardiser
        return self._known(standardiser, self.columns.meaning, self.columns.meaning_lengths)

    def _known(self, standardiser: Standardiser, standardised: Column, lengths: Column) -> Known:
        by_text = {text: row for row, text in enumerate(self.model.catalogue.texts) if text}
        return Known(by_text, lambda rows: standardiser.restore(standardised.gather(rows), lengths.gather(rows)))

    def add_learned(self, ids: pd.Index, share: tuple[float, float], vectors: Tensor, bias: Tensor) -> None:
        """Add, to users who start from today's likes, how far the earlier model had moved them from its likes.

        Rows are in order of a hash, so these users lay in about the same `share` of the earlier rows.
        """
        total, items = self.model.manifest.users, self.columns.vectors.base.float().numpy()
        margin = 1000 + total // 50
        nearby = range(max(0, int(share[0] * total) - margin), min(total, int(share[1] * total) + margin))
        for segment in open_segments(self.model.saved.files / USERS, nearby, self.model.device):
            for start in range(0, len(ids), BLOCK):
                found = segment.directory.find(ids[start : start + BLOCK])
                now, then = torch.from_numpy(start + np.flatnonzero(found >= 0)), found[found >= 0]
                likes = likes_of(segment.directory.histories(then, len(items)))
                vectors[now] += (segment.vectors[then] - mean_of_liked(likes, items)).to(vectors.dtype)
                bias[now] += segment.bias[then] - starting_bias(likes) * self.model.settings.vocabulary.bias


def mean_of_liked(likes: sparse.csr_array, vectors: np.ndarray) -> Tensor:
    """Unit vectors [users, width], from the items' [items, width]."""
    return normalize(torch.from_numpy(likes @ vectors))


def starting_bias(likes: sparse.csr_array) -> Tensor:
    return 0.5 * torch.tensor(likes.sum(1)).clamp(min=0.01).log()
