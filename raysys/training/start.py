"""Where training starts: the network, the user vocabulary (Eq. 10) and the teacher."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from raysys.audience.head import Head
from raysys.audience.leave_out import Origins
from raysys.audience.network import Network
from raysys.audience.sampled import SampledVocabulary
from raysys.audience.vocabulary import FullVocabulary, Vocabulary
from raysys.backbone.matrices import Embeddings
from raysys.encoders.adapters import add_adapters
from raysys.encoders.encoder import Encoder, load_encoder
from raysys.model.folder import ENCODER
from raysys.platform.locations import Location
from raysys.platform.ranges import slices
from raysys.platform.rows import Tensors, in_blocks, load_tensors, read_rows, save_tensors, under, write_rows
from raysys.training.backbone import fit_embeddings
from raysys.training.engine import Engine
from raysys.training.features import head_inputs, starting_features
from raysys.training.learner import Learner
from raysys.training.warm import BLOCK, mean_of_liked, starting_bias
from raysys.training.worker import Worker

CALIBRATION_ITEMS = 1 << 15


def start(worker: Worker, ids: pd.Index, likes: sparse.csr_array, folder: Location) -> Learner:
    """`likes` [this worker's users, items] are the fitted ones."""
    settings, device, previous = worker.plan.settings, worker.device, worker.previous
    features = head_inputs(worker, starting_features(worker))
    needs_teacher = settings.vocabulary.needs_teacher and not previous
    teacher = _teacher(worker, likes, folder / "teacher") if needs_teacher else None
    earlier_weights = load_tensors(previous.model.saved.files / ENCODER) if previous else {}

    head = _head(worker, features, likes, under("head.", earlier_weights))
    with torch.no_grad():
        items = in_blocks(head, features).numpy() * worker.has_text[:, None]
    vocabulary = _vocabulary(worker, ids, likes, items, teacher)
    origins = _origins(likes, items, device) if settings.vocabulary.init == "text" else None
    encoder = _adapted_encoder(worker, under("encoder.model.", earlier_weights)) if settings.encoder.lora.rank else None

    dtype = worker.dtype if encoder or device.type == "cuda" else torch.float32
    engine = Engine(Network(encoder, head), settings.train, dtype, device, worker.group)
    guide = teacher.items.to(device) if teacher and settings.vocabulary.guiding else None
    return Learner(engine, vocabulary, features, guide, settings, origins)


def _head(worker: Worker, features: Tensor, likes: sparse.csr_array, earlier_weights: Tensors) -> Head:
    settings = worker.plan.settings
    torch.manual_seed(settings.seed)
    head = Head(features.shape[1], settings.vocabulary.width, settings.head).to(worker.device).eval()
    warm = np.flatnonzero((worker.item_counts(likes).numpy() > 0) & worker.has_text)
    sample = torch.from_numpy(warm[:: 1 + len(warm) // CALIBRATION_ITEMS])
    head.calibrate(features[sample], keep_geometry=settings.vocabulary.init == "text")
    # Eigenvectors may differ in sign from one machine to another.
    calibrated = worker.group.first({name: tensor.cpu() for name, tensor in head.state_dict().items()})
    head.load_state_dict(earlier_weights or calibrated)
    return head


def _adapted_encoder(worker: Worker, earlier_adapters: Tensors) -> Encoder:
    settings = worker.plan.settings
    encoder = load_encoder(settings.encoder, worker.dtype, worker.device).for_training()
    encoder.batching = worker.group.first(encoder.batching)  # all workers must make the same calls
    torch.manual_seed(settings.seed)
    add_adapters(encoder.model, settings.encoder.lora)
    encoder.model.load_state_dict(earlier_adapters, strict=False)
    if settings.train.gradient_checkpointing:
        encoder.recompute_activations()
    return encoder


def _vocabulary(
    worker: Worker, ids: pd.Index, likes: sparse.csr_array, items: np.ndarray, teacher: Embeddings | None
) -> Vocabulary:
    settings, train, rows = worker.plan.settings.vocabulary, worker.plan.settings.train, worker.rows
    users = torch.empty(len(rows), settings.width, dtype=getattr(torch, settings.precision))
    if settings.init == "text" or worker.previous:
        for first in range(0, len(rows), BLOCK):
            users[first : first + BLOCK] = mean_of_liked(likes[first : first + BLOCK], items)
    elif teacher and settings.init == "collaborative":
        users.copy_(teacher.users)
    else:
        users.normal_(std=0.02, generator=torch.Generator().manual_seed(worker.plan.settings.seed + rows.start))
    activity = starting_bias(likes)
    bias = activity * settings.bias
    if worker.previous:
        share = rows.start / worker.plan.users, rows.stop / worker.plan.users
        worker.previous.add_learned(ids, share, users, bias)
    users, bias, activity = (tensor.to(worker.device) for tensor in (users, bias, activity))
    if train.softmax == "full":
        return FullVocabulary(users, bias, learn_bias=settings.bias)
    draws = max(1, len(worker.group.share(train.negatives)))
    return SampledVocabulary(users, bias, activity.exp(), draws, learn_bias=settings.bias)


def _origins(likes: sparse.csr_array, items: np.ndarray, device: torch.device) -> Origins:
    lengths = [np.linalg.norm(likes[block] @ items, axis=1) for block in slices(likes.shape[0], BLOCK)]
    return Origins(torch.from_numpy(items).to(device), torch.from_numpy(np.concatenate(lengths)).to(device))


def _teacher(worker: Worker, likes: sparse.csr_array, folder: Location) -> Embeddings:
    """Eq. 9, kept on disk so that a resumed run is guided towards the same embeddings."""
    items = folder / "items.safetensors"
    if worker.group.first(items.exists()):
        return Embeddings(read_rows(folder, worker.rows)["users"], load_tensors(items)["items"])
    vocabulary = worker.plan.settings.vocabulary
    settings = vocabulary.teacher.model_copy(update={"width": vocabulary.width})
    teacher = fit_embeddings(worker, likes, settings, "teacher")
    worker.clear(folder)
    write_rows(folder, worker.rows, {"users": teacher.users})
    worker.group.barrier()
    if worker.leads:
        save_tensors({"items": teacher.items}, items)
    return teacher
