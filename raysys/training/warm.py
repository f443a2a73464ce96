"""What a warm start takes over from an earlier model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.data.items import ItemTexts
from raysys.newcomers.ranker import Fitted
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.signals import likes_of
from raysys.search.shard import UserShard
from raysys.store import folder as files
from raysys.store.folder import Saved
from raysys.store.rows import Tensors, load_tensors

BLOCK = 1 << 16


@dataclass(frozen=True)
class Previous:
    saved: Saved
    items: ItemTexts  # today's

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue.load(self.saved.files)

    @cached_property
    def newcomers(self) -> Fitted:
        return Fitted.load(self.saved.files)

    @cached_property
    def rows(self) -> Tensor:
        """Each of today's items' row in the earlier catalogue, or -1."""
        return torch.from_numpy(self.catalogue.rows(self.items.ids))

    def carried(self, earlier: Tensor, fresh: Tensor) -> Tensor:
        """`fresh` [today's items, ...], with the `earlier` rows of the items that were warm then."""
        warm = (self.rows >= 0) & (self.catalogue.tensors["likes"][self.rows] > 0)
        return fresh.index_put((warm,), earlier[self.rows[warm]])

    def item_features(self) -> dict[str, Tensor]:
        tensors = self.catalogue.tensors
        return self._by_text(tensors["features"], tensors["lengths"], load_tensors(self.saved.files / files.PLACEMENT))

    def profile_features(self) -> dict[str, Tensor]:
        text = self.newcomers.text
        return self._by_text(text["meaning"], text["lengths"], text)

    def _by_text(self, standard: Tensor, lengths: Tensor, statistics: Tensors) -> dict[str, Tensor]:
        features = standard * lengths[:, None] * statistics["spread"] + statistics["centre"]
        return {text: row for text, row in zip(self.catalogue.texts, features, strict=True) if text}

    def add_learned(self, ids: pd.Index, share: tuple[float, float], vectors: Tensor, bias: Tensor) -> None:
        """Add, to users who start from today's likes, how far the earlier model had moved them from its likes.

        Rows are in order of a hash, so these users lay in about the same `share` of the earlier rows.
        """
        total, items = self.saved.manifest.users, self.catalogue.tensors["vectors"].numpy()
        margin = 1000 + total // 50
        nearby = range(max(0, int(share[0] * total) - margin), min(total, int(share[1] * total) + margin))
        for segment in UserShard(self.saved.files / files.USERS, nearby, torch.device("cpu")).segments:
            for start in range(0, len(ids), BLOCK):
                found = segment.directory.find(ids[start : start + BLOCK])
                now, then = start + np.flatnonzero(found >= 0), found[found >= 0]
                likes = likes_of(segment.directory.histories(then, len(items)))
                vectors[now] += (segment.vectors[then] - mean_of_liked(likes, items)).to(vectors.dtype)
                bias[now] += segment.bias[then] - starting_bias(likes) * self.saved.manifest.settings.vocabulary.bias


def mean_of_liked(likes: sparse.csr_array, vectors: np.ndarray) -> Tensor:
    """Unit vectors [users, width], from the items' [items, width]."""
    return normalize(torch.from_numpy(likes @ vectors))


def starting_bias(likes: sparse.csr_array) -> Tensor:
    return 0.5 * torch.tensor(likes.sum(1)).clamp(min=0.01).log()
