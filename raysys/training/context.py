"""One worker's view of the job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.als import fit_als
from raysys.backbone.bpr import fit_bpr
from raysys.backbone.matrices import Embeddings
from raysys.config import BackboneSettings
from raysys.group import Group
from raysys.model.encoder import Encoder
from raysys.store.locations import Location, remove
from raysys.store.rows import load_tensors, save_tensors
from raysys.training.plan import Plan
from raysys.training.progress import Reporter
from raysys.training.warm import Previous

SCORED_USERS = 8192
SCORED_PAIRS = 1 << 28


@dataclass(frozen=True)
class Context:
    plan: Plan
    group: Group
    device: torch.device
    dtype: torch.dtype  # of the encoder
    reporter: Reporter

    @property
    def rows(self) -> range:
        """The users that this worker owns."""
        return self.group.share(self.plan.users)

    @property
    def scored_users(self) -> int:
        """How many users fit a blend or give the held-out results. Each is scored against the whole catalogue."""
        return min(SCORED_USERS, max(1024, SCORED_PAIRS // len(self.plan.items.ids)))

    @cached_property
    def previous(self) -> Previous | None:
        return Previous(self.plan.previous, self.plan.items) if self.plan.previous else None

    @cached_property
    def has_text(self) -> np.ndarray:
        return np.array([bool(text) for text in self.plan.items.texts])

    def clear(self, folder: Location) -> None:
        """Drop what an earlier fit or an interrupted run left there."""
        if self.group.rank == 0:
            remove(folder)
        self.group.barrier()

    def item_counts(self, likes: sparse.csr_array) -> Tensor:
        """Each item's number of likes on all workers."""
        return self.group.sum(torch.tensor(np.bincount(likes.indices, minlength=likes.shape[1])))

    def features(
        self, path: Location, encoder: Callable[[], Encoder], known: Callable[[], dict[str, Tensor]] = dict
    ) -> Tensor:
        """Every item's features. Unless `path` has them, the workers share out the texts that are not `known`."""
        if self.group.first(path.exists()):
            return load_tensors(path)["features"]
        found, done = known(), 0
        if texts := [text for text in dict.fromkeys(self.plan.items.texts) if text not in found]:
            share, advance = self.group.share(len(texts)), self.reporter.stage("Reading item text")
            mine = texts[share.start : share.stop]
            work = sum(len(text) + 10 for text in mine)

            def count(batch: list[str]) -> None:
                nonlocal done
                done += sum(len(text) + 10 for text in batch)
                advance(done / work)

            found |= zip(texts, self.group.gather(encoder().encode(mine, count), len(texts)).cpu(), strict=True)
        features = torch.stack([found[text] for text in self.plan.items.texts])
        if self.group.rank == 0:
            save_tensors({"features": features}, path)
        self.group.barrier()
        return features

    def fit_backbone(self, likes: sparse.csr_array, settings: BackboneSettings, role: str) -> Embeddings:
        arguments = likes, settings, self.group, self.plan.settings.seed, self.device
        advance, start = self.reporter.stage(f"Fitting the {role} ({settings.kind})"), None
        if self.previous:
            earlier = self.previous.catalogue.tensors["embeddings"]
            start = self.previous.carried(earlier, torch.zeros(likes.shape[1], settings.width))
        users, items = fit_als(*arguments, advance, start) if settings.kind == "als" else fit_bpr(*arguments, advance)
        return Embeddings(users.detach().cpu(), items.detach().cpu())
