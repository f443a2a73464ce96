"""Fitting the sequence model under DeepSpeed. Each worker feeds it its own users' likes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from raysys.data.interactions import Split
from raysys.items.catalogue import Catalogue
from raysys.items.columns import Column
from raysys.items.shape import shape_of
from raysys.model.folder import SEQUENCE
from raysys.platform.rows import in_blocks, load_tensors, prefixed, save_tensors, under
from raysys.recommend.sequence import LENGTH, START, WIDTH, SequenceModel, Sequences
from raysys.recommend.signals import Needs
from raysys.recommend.slots import Slots
from raysys.training.engine import Engine
from raysys.training.epochs import schedule
from raysys.training.plan import Fit
from raysys.training.timeline import Timeline
from raysys.training.user_sample import UserSample
from raysys.training.worker import Worker

ROWS_A_STEP = 32  # on all workers
RIVALS = 512
RATE = 4e-3
DECAY = 0.3
RESIDUAL_SCALE = 0.3  # which slows the residuals, so that the text explains what it can
AS_COLD = 0.2  # of a step's items go without their residual
SKIP = 0.2  # the chance that the like to predict is one further ahead
MOST_STEPS = 2400
GOING_ON = 0.4  # of the steps and of their size, from an earlier fit's weights


class Batch(NamedTuple):
    sequences: Sequences
    wanted: Tensor  # [rows, places]: the item that follows each like, or START where none does
    rivals: Tensor  # [RIVALS]
    log_draws: Tensor  # [RIVALS]: how often each is expected among them


class Stream:
    """All the users' likes one after another, with a START before each user's."""

    def __init__(self, timeline: Timeline) -> None:
        likes, starts = timeline.likes, timeline.starts[timeline.active]
        self.random = timeline.random
        # A last START closes the last user's likes.
        self.items = np.append(np.insert(likes.item, starts, START), START)
        self.users = np.append(np.insert(likes.user, starts, timeline.active), -1)
        times = np.append(np.insert(likes.time, starts, np.nan), np.nan)
        is_tied = np.append(False, times[1:] == times[:-1])
        self.occasion, self.occasions = (~is_tied).cumsum() - 1, np.append(np.flatnonzero(~is_tied), [len(times)] * 2)
        self._unread = np.zeros(0, int)

    def rows(self, count: int) -> tuple[Sequences, Tensor]:
        """With what follows each like. Half of the rows skip the rest of a basket, as a list for later must."""
        while len(self._unread) < count:
            fresh = self.random.permutation(1 + len(self.items) // LENGTH) * LENGTH - self.random.integers(LENGTH)
            self._unread = np.append(self._unread, fresh)
        (starts, self._unread), last = np.split(self._unread, [count]), len(self.items) - 1
        places = (starts[:, None] + np.arange(LENGTH)) % len(self.items)
        first, stop = (self.occasions[self.occasion[places] + ahead] for ahead in (1, 2))
        in_next_occasion = first + (self.random.random(places.shape) * (stop - first)).astype(int)
        soonest = np.where(self.random.random((count, 1)) < 0.5, in_next_occasion, places + 1).clip(max=last)
        further = (soonest + self.random.geometric(1 - SKIP, places.shape) - 1).clip(max=last)
        ahead = np.where(self.users[further] == self.users[places], further, soonest)
        columns = self.items[places], self.users[places], self.occasion[ahead] == self.occasion[places]
        items, users, in_basket = map(torch.from_numpy, columns)
        return Sequences(items.long(), users, in_basket), torch.from_numpy(self.items[ahead]).long()


class Pupil(nn.Module):
    """The sequence model with what only training needs: every item's text, and a residual for each of the `slots`."""

    features: Tensor
    slot_by_item: Tensor

    def __init__(self, features: Tensor, slots: Slots, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.precision = SequenceModel(features.shape[1]), dtype
        self.residuals = nn.Parameter(torch.zeros(len(slots.rows), WIDTH))
        self.register_buffer("slot_by_item", slots.by_item, persistent=False)
        self.register_buffer("features", features, persistent=False)

    def forward(self, batch: Batch, _: int) -> Tensor:
        """The loss of each prediction, under a sampled softmax."""
        device = self.features.device
        sequences = Sequences(*(column.to(device) for column in batch.sequences))
        wanted, rivals, log_draws = (tensor.to(device) for tensor in batch[1:])
        is_asked = wanted != START
        parts = sequences.items.clamp(min=0).ravel(), wanted[is_asked], rivals
        items, places = torch.cat(parts).unique(return_inverse=True)
        with torch.autocast(device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            scale = RESIDUAL_SCALE * (torch.rand(len(items), 1, device=device) > AS_COLD)
            residuals = embedding(self.slot_by_item[items], self.residuals)
            vectors = self.model.from_text(self.features[items].to(self.precision)) + scale * residuals
            shown, targets, others = embedding(places, vectors).split(list(map(len, parts)))
            states = self.model(sequences, shown.view(*wanted.shape, WIDTH))[is_asked]
            of_rivals = torch.addmm(-log_draws, states, others.T)
        own = (states * targets).sum(1)
        return torch.logaddexp(own, of_rivals.float().logsumexp(1)) - own


class FittedSequence(NamedTuple):
    model: SequenceModel
    vectors: Tensor  # [items, WIDTH]


def add_sequence_model(worker: Worker, fit: Fit, sample: UserSample, catalogue: Catalogue) -> SequenceModel | None:
    """Fit one if the log has an order, and give the catalogue its vectors."""
    plan, kept = worker.plan, worker.plan.validation / SEQUENCE
    if worker.previous:
        if not (model := worker.previous.model.learned.sequence):
            return None
        unknown = torch.full((len(catalogue), WIDTH), torch.nan)
        earlier = FittedSequence(model, worker.previous.carried(worker.previous.columns.sequence.base, unknown))
    elif plan.log_has == Needs.NOTHING:
        return None
    elif fit is plan.validated:
        earlier = None
    else:
        stored = load_tensors(kept)
        earlier = FittedSequence(SequenceModel.restored(under("model.", stored)), stored["vectors"])
    model, vectors = fit_sequence(worker, sample, catalogue, earlier)
    catalogue.columns = catalogue.columns._replace(sequence=Column(vectors.to(shape_of(plan.settings).dtype)))
    if fit is plan.validated and worker.leads:
        of_warm = vectors.masked_fill(catalogue.cold[:, None], torch.nan)
        save_tensors(prefixed("model.", model.state_dict()) | {"vectors": of_warm}, kept)
    return model


def fit_sequence(
    worker: Worker, sample: UserSample, catalogue: Catalogue, earlier: FittedSequence | None
) -> FittedSequence:
    """It goes on from any `earlier` fit, whose vectors are by today's rows and NaN for an item that it lacked."""
    settings, group, advance = worker.plan.settings, worker.group, worker.reporter.stage("Fitting the sequence model")
    features, counts = catalogue.columns.features.base, catalogue.columns.likes.base
    random = np.random.default_rng([settings.seed, group.rank, 3])
    stream = Stream(Timeline(sample.pairs.likes(Split.TRAIN), random))
    torch.manual_seed(settings.seed)
    slots = Slots.of(counts, shape_of(settings).slots)
    pupil = Pupil(features, slots, worker.dtype)
    if earlier:
        pupil.model.load_state_dict(earlier.model.state_dict())
        residuals = earlier.vectors[slots.rows] - earlier.model.from_text(features[slots.rows].float())
        pupil.residuals.data = residuals.nan_to_num() / RESIDUAL_SCALE
    unsplit = settings.train.model_copy(update={"zero_stage": 1, "offload": False})
    engine = Engine(pupil, unsplit, torch.float32, worker.device, group, DECAY)

    torch.manual_seed(settings.seed + 1 + group.rank)
    effort, chances = GOING_ON if earlier else 1.0, normalize(counts.float().sqrt(), p=1, dim=0)
    epoch = sum(group.everyone(len(stream.items))) / (ROWS_A_STEP * LENGTH)
    steps = 1 + int(effort * min(MOST_STEPS, settings.ranking.sequence_epochs * epoch))
    for step in range(steps):
        rivals = torch.multinomial(chances, min(RIVALS, len(chances)), replacement=True)
        batch = Batch(*stream.rows(-(-ROWS_A_STEP // group.size)), rivals, (len(rivals) * chances[rivals]).log())
        losses = engine(batch, 0)
        engine.step(losses.sum() / (ROWS_A_STEP * LENGTH), effort * RATE * schedule(step, steps))
        advance((step + 1) / steps)
    weights = {name: weight.cpu() for name, weight in engine.weights().items()}
    engine.close()
    model = SequenceModel.restored(under("model.", weights))
    residuals = RESIDUAL_SCALE * weights["residuals"][slots.by_item] * (counts > 0)[:, None]
    return FittedSequence(model, in_blocks(model.from_text, features).add_(residuals))
