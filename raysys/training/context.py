"""One worker's view of the job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.als import fit_als
from raysys.backbone.bpr import fit_bpr
from raysys.backbone.matrices import Embeddings
from raysys.config import BackboneSettings, EncoderSettings, RerankSettings
from raysys.group import Group
from raysys.model.checked import CheckedModel
from raysys.model.encoder import Encoder, load_encoder
from raysys.model.hub import fetch
from raysys.model.verdict import Verdict, recorded
from raysys.store.folder import ENCODER
from raysys.store.locations import Location, remove
from raysys.store.rows import Tensors, load_tensors, save_tensors
from raysys.training.plan import Plan
from raysys.training.progress import Reporter
from raysys.training.warm import Previous

SCORED_USERS = 8192
SCORED_PAIRS = 1 << 28
JUDGED_BYTES = 4 << 30  # of weights: a run on GPUs does not wait for a CPU to judge int8 for a larger model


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

    @cached_property
    def verdicts(self) -> Tensors:
        """On int8, for the encoders that the run starts from. A warm start reuses features, and so keeps them."""
        if self.plan.previous:
            return recorded(load_tensors(self.plan.previous.files / ENCODER))
        return load_tensors(self.write_once(self.plan.work / "verdicts.safetensors", self._judge_encoders))

    def _judge_encoders(self) -> Tensors:
        items, profiles = self.plan.settings.encoder.without_adapters(), self.plan.settings.profile_encoder
        found = {it: self.judge_int8(it, partial(load_encoder, it)) for it in dict.fromkeys([items, profiles])}
        return found[items].record("encoder") | found[profiles].record("profiles")

    def judge_int8(self, settings: EncoderSettings | RerankSettings, on_cpu: Callable[[], CheckedModel]) -> Verdict:
        """On this run's catalogue, whatever this machine would infer with: the model may be served by another."""
        size = sum(file.stat().st_size for file in fetch(settings.model, settings.revision).weight_files)
        if not self.plan.settings.encoder.int8 or (self.device.type == "cuda" and size > JUDGED_BYTES):
            return Verdict(int8=False)
        return on_cpu().judge_int8(self.plan.items.texts)

    def write_once(self, path: Location, compute: Callable[[], Tensors]) -> Location:
        """The first worker computes the file for all, unless an earlier fit or an interrupted run has."""
        if self.group.rank == 0 and not path.exists():
            save_tensors(compute(), path)
        self.group.barrier()
        return path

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
