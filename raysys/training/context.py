"""One worker's view of the job."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from scipy import sparse
from torch import Tensor

from raysys.backbone.als import fit_als
from raysys.backbone.bpr import fit_bpr
from raysys.backbone.matrices import Embeddings
from raysys.config import BackboneSettings
from raysys.group import Group
from raysys.model.encoder import Encoder
from raysys.store.rows import save_tensors
from raysys.training.plan import Plan
from raysys.training.progress import Reporter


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
    def has_text(self) -> np.ndarray:
        return np.array([bool(text) for text in self.plan.items.texts])

    def clear(self, folder: Path) -> None:
        """Make an empty folder, dropping what an interrupted run left in it."""
        if self.group.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        self.group.barrier()

    def item_counts(self, likes: sparse.csr_array) -> Tensor:
        """Each item's number of likes on all workers."""
        return self.group.sum(torch.tensor(np.bincount(likes.indices, minlength=likes.shape[1])))

    def features(self, path: Path, encoder: Callable[[], Encoder]) -> Tensor:
        """Every item's features, encoded in shares by the workers unless `path` has them from before."""
        if not self.group.first(path.exists()):
            texts, done = self.plan.items.texts, 0
            share, advance = self.group.share(len(texts)), self.reporter.stage("Reading item text")
            mine = texts[share.start : share.stop]
            work = sum(len(text) + 10 for text in mine)

            def count(batch: list[str]) -> None:
                nonlocal done
                done += sum(len(text) + 10 for text in batch)
                advance(done / work)

            features = self.group.gather(encoder().encode(mine, count), len(texts))
            if self.group.rank == 0:
                save_tensors({"features": features}, path)
            return features.cpu()
        return load_file(path)["features"]

    def fit_backbone(self, likes: sparse.csr_array, settings: BackboneSettings, role: str) -> Embeddings:
        fit = fit_als if settings.kind == "als" else fit_bpr
        advance = self.reporter.stage(f"Fitting the {role} ({settings.kind})")
        users, items = fit(likes, settings, self.group, self.plan.settings.seed, self.device, advance)
        return Embeddings(users.detach().cpu(), items.detach().cpu())
