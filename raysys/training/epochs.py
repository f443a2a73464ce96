"""The loop over epochs: stream the samples, validate, checkpoint, and stop when validation says so."""

import math
import time
from collections.abc import Iterator

import numpy as np
import torch
from ray.data import DataIterator
from scipy import sparse

from raysys.errors import RaysysError
from raysys.model.folder import Epoch
from raysys.platform.ranges import slices
from raysys.training.checkpoints import Checkpoints, best_epoch
from raysys.training.learner import ItemBatch, Learner
from raysys.training.worker import Worker

WARM_UP = 0.05
WARM_START_RATE = 0.3
SHUFFLE_BUFFER = 1 << 15
VALIDATION_ITEMS = 4096
TUNING = "Tuning the encoder"


def schedule(step: int, steps: int) -> float:
    """A linear warm-up, then cosine decay."""
    return min(1, (step + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def batch_size(chosen: int | None, samples: int) -> int:
    return chosen or min(256, max(8, samples // 50))


def stream(samples: DataIterator, size: int, seed: int, owned: range) -> Iterator[ItemBatch]:
    """One epoch. Every worker reads the same seeded order, so no sample is dropped and no worker runs out early."""
    for batch in samples.iter_batches(
        batch_size=size,
        batch_format="pyarrow",
        local_shuffle_buffer_size=max(size, SHUFFLE_BUFFER),
        local_shuffle_seed=seed,
    ):
        yield ItemBatch.from_samples(batch, owned)


def validation_batches(
    worker: Worker, likes: sparse.csr_array, held_out: sparse.csr_array, size: int
) -> list[ItemBatch]:
    """The cold items that have validation likes, in order of length."""
    texts = worker.plan.items.texts
    cold = ((worker.item_counts(likes) == 0) & (worker.item_counts(held_out) > 0)).numpy() & worker.has_text
    items = np.random.default_rng(0).permutation(np.flatnonzero(cold))[:VALIDATION_ITEMS]
    items = items[np.argsort([len(texts[item]) for item in items], kind="stable")]
    by_item = held_out.T.tocsr()
    batches = (items[batch] for batch in slices(len(items), size))
    return [ItemBatch(rows, [texts[row] for row in rows], by_item[rows]) for rows in batches]


def run_epochs(
    worker: Worker,
    learner: Learner,
    samples: DataIterator,
    count: int,
    validation: list[ItemBatch],
    checkpoints: Checkpoints,
    last: int,
) -> list[Epoch]:
    """Train up to epoch `last` of the configured schedule, going on from the latest checkpoint."""
    settings = worker.plan.settings
    size = batch_size(settings.train.batch_size, count)
    steps = math.ceil(count / size)
    epochs = worker.group.first(checkpoints.finished())
    if epochs:
        checkpoints.restore(learner, len(epochs), len(epochs) * steps)
        worker.reporter.say(f"Resuming after epoch {len(epochs)}")
    scheduled, peak = (1, WARM_START_RATE) if worker.previous else (settings.train.epochs, 1.0)
    frozen = max(0, scheduled - (settings.train.tuned_epochs or scheduled))
    first = len(epochs)
    advance = worker.reporter.stage(TUNING if 0 < frozen <= first else "Training")
    while len(epochs) < last and len(epochs) - best_epoch(epochs) < settings.train.patience:
        started, done, seen, total = time.monotonic(), len(epochs), 0, 0.0
        learner.is_frozen = done < frozen
        if done == frozen > first:  # the steps get far slower
            first, advance = done, worker.reporter.stage(TUNING)
        seed = int(np.random.SeedSequence([settings.seed, done]).generate_state(1)[0])
        torch.manual_seed(seed + worker.group.rank)
        for step, batch in enumerate(stream(samples, size, seed, worker.rows), done * steps):
            loss = learner.step(batch, peak * schedule(step, scheduled * steps))
            if not math.isfinite(loss):
                raise RaysysError(f"the loss is {loss} in epoch {done + 1}; lower train.learning_rate")
            seen, total = seen + len(batch.items), total + loss * len(batch.items)
            advance((step + 1 - first * steps) / ((last - first) * steps))
        seconds = time.monotonic() - started
        epoch = Epoch(
            epoch=done + 1,
            train_loss=total / seen,
            validation_loss=learner.validate(validation) if validation else None,
            items=seen,
            seconds=seconds,
        )
        epochs.append(epoch)
        checkpoints.save(learner, epochs)
        validated = "" if epoch.validation_loss is None else f", validation {epoch.validation_loss:.4f}"
        worker.reporter.say(f"Epoch {epoch.epoch}: loss {epoch.train_loss:.4f}{validated} ({epoch.seconds:.0f} s)")
    return epochs
