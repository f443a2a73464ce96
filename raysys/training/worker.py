"""One worker's view of the job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.matrices import item_counts
from raysys.config import EncoderSettings, RerankSettings
from raysys.encoders.checked import CPU, CheckedModel
from raysys.encoders.encoder import load_encoder
from raysys.encoders.hub import fetch
from raysys.encoders.verdict import Verdict, recorded
from raysys.model.folder import ENCODER
from raysys.model.loaded import LoadedModel
from raysys.platform.group import Group
from raysys.platform.hardware import training_dtype
from raysys.platform.locations import Location, remove
from raysys.platform.memory import tune_heap
from raysys.platform.rows import Tensors, load_tensors, save_tensors
from raysys.training.plan import Plan
from raysys.training.progress import Reporter
from raysys.training.warm import Previous

VERDICTS = "verdicts.safetensors"
SCORED_USERS = 8192
SCORED_PAIRS = 1 << 28
JUDGED_BYTES = 4 << 30  # of weights: a run on GPUs does not wait for a CPU to judge int8 for a larger model


@dataclass(frozen=True)
class Worker:
    plan: Plan
    group: Group
    device: torch.device
    dtype: torch.dtype  # of the encoder
    reporter: Reporter

    @classmethod
    def in_this_process(cls, plan: Plan, group: Group, device: torch.device, reporter: Reporter) -> Worker:
        torch.set_num_threads(plan.threads)
        tune_heap()
        return cls(plan, group, device, training_dtype(plan.settings.train.precision, device), reporter)

    @property
    def leads(self) -> bool:
        """Whether this is the worker that writes what all have a copy of."""
        return self.group.rank == 0

    @property
    def rows(self) -> range:
        """The users that this worker owns."""
        return self.group.share(self.plan.users)

    @property
    def scored_users(self) -> int:
        """How many users give the held-out results. The baselines score each against the whole catalogue."""
        return min(SCORED_USERS, max(1024, SCORED_PAIRS // len(self.plan.items.ids)))

    @cached_property
    def previous(self) -> Previous | None:
        return Previous(LoadedModel(self.plan.previous, CPU), self.plan.items) if self.plan.previous else None

    @cached_property
    def has_text(self) -> np.ndarray:
        return self.plan.items.has_text()

    @cached_property
    def verdicts(self) -> Tensors:
        """On int8, for the encoders that the run starts from. A warm start reuses features, and so keeps them."""
        if self.plan.previous:
            return recorded(load_tensors(self.plan.previous.files / ENCODER))
        return load_tensors(self.plan.work / VERDICTS)

    def reach_verdicts(self) -> None:
        """All workers call this together, so that any one of them may read the `verdicts` later."""
        if not self.plan.previous:
            self.write_once(self.plan.work / VERDICTS, self._judge_encoders)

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
        if self.leads and not path.exists():
            save_tensors(compute(), path)
        self.group.barrier()
        return path

    def clear(self, folder: Location) -> None:
        """Drop what an earlier fit or an interrupted run left there."""
        if self.leads:
            remove(folder)
        self.group.barrier()

    def item_counts(self, likes: sparse.csr_array) -> Tensor:
        return item_counts(likes, self.group)
