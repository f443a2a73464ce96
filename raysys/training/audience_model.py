"""FilterLLM itself: training the network and the user vocabulary on Ray Data's stream of items."""

from typing import NamedTuple

import ray.train
from scipy import sparse

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.model.folder import Epoch
from raysys.platform.locations import Location
from raysys.recommend.signals import Needs
from raysys.training.checkpoints import Checkpoints, best_epoch
from raysys.training.epochs import batch_size, run_epochs, validation_batches
from raysys.training.plan import Fit
from raysys.training.start import start
from raysys.training.worker import Worker


class AudienceModel(NamedTuple):
    checkpoint: Location  # of the best epoch
    epochs: list[Epoch]
    vocabulary_bytes: int  # on this worker, with the optimiser's state


def train_audience_model(worker: Worker, fit: Fit, pairs: Pairs, last_epoch: int) -> AudienceModel:
    plan = worker.plan
    likes, held_out = (pairs.likes(split).matrix(len(plan.items.ids)) for split in (Split.TRAIN, Split.VALIDATION))
    if plan.log_has != Needs.NOTHING:
        # Users who came later have nothing fitted, and their loss would rise with every epoch.
        held_out = sparse.csr_array(sparse.diags_array(likes.sum(1) > 0, dtype=held_out.dtype) @ held_out)
    size = batch_size(plan.settings.train.batch_size, fit.samples)
    validation = validation_batches(worker, likes, held_out, size) if fit is plan.validated else []
    checkpoints = Checkpoints(plan.work / fit.name, worker.rows)
    learner = start(worker, pairs.ids, likes, checkpoints.folder)
    del likes, held_out

    samples = ray.train.get_dataset_shard(fit.name)
    epochs = run_epochs(worker, learner, samples, fit.samples, validation, checkpoints, last_epoch)
    learner.engine.close()
    vocabulary_bytes = sum(tensor.nbytes for tensor in learner.vocabulary.state().values())
    return AudienceModel(checkpoints.path(best_epoch(epochs)), epochs, vocabulary_bytes)
