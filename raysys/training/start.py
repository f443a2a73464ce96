"""Where training starts: the network, the user vocabulary (Eq. 10) and the teacher."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.matrices import Embeddings
from raysys.model.adapters import add_adapters
from raysys.model.encoder import Encoder, frozen_encoder, load_encoder
from raysys.model.head import Head
from raysys.model.network import Network, TrainedNetwork
from raysys.model.sampled import SampledVocabulary
from raysys.model.verdict import Verdict
from raysys.model.vocabulary import FullVocabulary, Vocabulary
from raysys.store.folder import ENCODER
from raysys.store.locations import Location
from raysys.store.rows import load_tensors, read_rows, save_tensors, under, write_rows
from raysys.training.context import Context
from raysys.training.engine import Engine
from raysys.training.learner import Learner
from raysys.training.warm import BLOCK, mean_of_liked, starting_bias

CALIBRATION_ITEMS = 1 << 15


def starting_features(context: Context) -> Tensor:
    """Of the pretrained encoder, or in a warm start of the earlier model's."""
    settings, previous = context.plan.settings, context.previous

    def encoder() -> Encoder:
        if previous:
            return TrainedNetwork(previous.saved.files / ENCODER, settings, context.device).encoder
        return frozen_encoder(settings.encoder, context.device, Verdict.read(context.verdicts, "encoder"))

    path = context.plan.work / "features.safetensors"
    return context.features(path, encoder, previous.item_features if previous else dict)


def start(context: Context, ids: pd.Index, likes: sparse.csr_array, folder: Location) -> Learner:
    """`likes` [this worker's users, items] are the fitted ones."""
    settings, device, previous = context.plan.settings, context.device, context.previous
    features = starting_features(context).to(device)
    needs_teacher = settings.vocabulary.needs_teacher and not previous
    teacher = _teacher(context, likes, folder / "teacher") if needs_teacher else None
    weights = load_tensors(previous.saved.files / ENCODER) if previous else {}

    torch.manual_seed(settings.seed)
    head = Head(features.shape[1], settings.vocabulary.width, settings.head).to(device).eval()
    warm = np.flatnonzero((context.item_counts(likes).numpy() > 0) & context.has_text)
    head.calibrate(
        features[warm[:: 1 + len(warm) // CALIBRATION_ITEMS]], keep_geometry=settings.vocabulary.init == "text"
    )
    # Eigenvectors may differ in sign from one machine to another.
    calibrated = context.group.first({name: tensor.cpu() for name, tensor in head.state_dict().items()})
    head.load_state_dict(under("head.", weights) or calibrated)
    with torch.no_grad():
        vocabulary = _vocabulary(context, ids, likes, head(features).cpu().numpy(), teacher)

    encoder = None
    if settings.encoder.lora.rank:
        encoder = load_encoder(settings.encoder, context.dtype, device).for_training()
        encoder.batching = context.group.first(encoder.batching)  # all workers must make the same calls
        torch.manual_seed(settings.seed)
        add_adapters(encoder.model, settings.encoder.lora)
        encoder.model.load_state_dict(under("encoder.model.", weights), strict=False)
        if settings.train.gradient_checkpointing:
            encoder.recompute_activations()
    dtype = context.dtype if encoder or device.type == "cuda" else torch.float32
    engine = Engine(Network(encoder, head), settings.train, dtype, device, context.group)
    guide = teacher.items.to(device) if teacher and settings.vocabulary.guiding else None
    return Learner(engine, vocabulary, None if encoder else features, guide, settings)


def _vocabulary(
    context: Context, ids: pd.Index, likes: sparse.csr_array, items: np.ndarray, teacher: Embeddings | None
) -> Vocabulary:
    settings, train, rows = context.plan.settings.vocabulary, context.plan.settings.train, context.rows
    users = torch.empty(len(rows), settings.width, dtype=getattr(torch, settings.precision))
    if settings.init == "text" or context.previous:
        items = items * context.has_text[:, None]
        for first in range(0, len(rows), BLOCK):
            users[first : first + BLOCK] = mean_of_liked(likes[first : first + BLOCK], items)
    elif teacher and settings.init == "collaborative":
        users.copy_(teacher.users)
    else:
        users.normal_(std=0.02, generator=torch.Generator().manual_seed(context.plan.settings.seed + rows.start))
    activity = starting_bias(likes)
    bias = activity * settings.bias
    if context.previous:
        share = rows.start / context.plan.users, rows.stop / context.plan.users
        context.previous.add_learned(ids, share, users, bias)
    users, bias, activity = (tensor.to(context.device) for tensor in (users, bias, activity))
    if train.softmax == "full":
        return FullVocabulary(users, bias, learn_bias=settings.bias)
    draws = max(1, len(context.group.share(train.negatives)))
    return SampledVocabulary(users, bias, activity.exp(), draws, learn_bias=settings.bias)


def _teacher(context: Context, likes: sparse.csr_array, folder: Location) -> Embeddings:
    """Eq. 9, kept on disk so that a resumed run is guided towards the same embeddings."""
    items = folder / "items.safetensors"
    if context.group.first(items.exists()):
        return Embeddings(read_rows(folder, context.rows)["users"], load_tensors(items)["items"])
    vocabulary = context.plan.settings.vocabulary
    teacher = context.fit_backbone(likes, vocabulary.teacher.model_copy(update={"width": vocabulary.width}), "teacher")
    context.clear(folder)
    write_rows(folder, context.rows, {"users": teacher.users})
    context.group.barrier()
    if context.group.rank == 0:
        save_tensors({"items": teacher.items}, items)
    return teacher
