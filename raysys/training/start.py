"""Where training starts: the network, the user vocabulary (Eq. 10) and the teacher."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.backbone.matrices import Embeddings
from raysys.model.adapters import add_adapters
from raysys.model.encoder import load_encoder
from raysys.model.head import Head
from raysys.model.network import Network
from raysys.model.vocabulary import Vocabulary
from raysys.store.rows import read_rows, save_tensors, write_rows
from raysys.training.context import Context
from raysys.training.engine import Engine
from raysys.training.learner import Learner

CALIBRATION_ITEMS = 1 << 15


def pretrained_features(context: Context) -> Tensor:
    settings = context.plan.settings.encoder
    return context.features(
        context.plan.work / "features.safetensors", lambda: load_encoder(settings, context.dtype).to(context.device)
    )


def start(context: Context, likes: sparse.csr_array, folder: Path) -> Learner:
    """`likes` [this worker's users, items] are the fitted ones."""
    settings, device = context.plan.settings, context.device
    features = pretrained_features(context).to(device)
    teacher = _teacher(context, likes, folder / "teacher") if settings.vocabulary.needs_teacher else None

    torch.manual_seed(settings.seed)
    head = Head(features.shape[1], settings.vocabulary.width, settings.head).to(device).eval()
    warm = np.flatnonzero((context.item_counts(likes).numpy() > 0) & context.has_text)
    head.calibrate(
        features[warm[:: 1 + len(warm) // CALIBRATION_ITEMS]], keep_geometry=settings.vocabulary.init == "text"
    )
    # Eigenvectors may differ in sign from one machine to another.
    head.load_state_dict(context.group.first({name: tensor.cpu() for name, tensor in head.state_dict().items()}))

    if settings.vocabulary.init == "text":
        with torch.no_grad():
            vectors = head(features).cpu().numpy() * context.has_text[:, None]
        users = normalize(torch.from_numpy(likes @ vectors))
    elif teacher and settings.vocabulary.init == "collaborative":
        users = teacher.users.clone()
    else:
        random = torch.Generator().manual_seed(settings.seed + context.rows.start)
        users = 0.02 * torch.randn(likes.shape[0], settings.vocabulary.width, generator=random)
    bias = 0.5 * torch.tensor(likes.sum(1)).clamp(min=0.01).log() * settings.vocabulary.bias
    vocabulary = Vocabulary(users, bias, learn_bias=settings.vocabulary.bias).to(device)

    encoder = None
    if settings.encoder.lora.rank:
        encoder = load_encoder(settings.encoder, context.dtype)
        torch.manual_seed(settings.seed)
        add_adapters(encoder.model, settings.encoder.lora)
    dtype = context.dtype if encoder or device.type == "cuda" else torch.float32
    engine = Engine(Network(encoder, head).to(device), settings.train.zero_stage, dtype, context.group)
    guide = teacher.items.to(device) if teacher and settings.vocabulary.guiding else None
    return Learner(engine, vocabulary, None if encoder else features, guide, settings)


def _teacher(context: Context, likes: sparse.csr_array, folder: Path) -> Embeddings:
    """Eq. 9, kept on disk so that a resumed run is guided towards the same embeddings."""
    items = folder / "items.safetensors"
    if context.group.first(items.exists()):
        return Embeddings(read_rows(folder, context.rows, "users")["users"], load_file(items)["items"])
    vocabulary = context.plan.settings.vocabulary
    teacher = context.fit_backbone(likes, vocabulary.teacher.model_copy(update={"width": vocabulary.width}), "teacher")
    context.clear(folder)
    write_rows(folder, context.rows, {"users": teacher.users})
    context.group.barrier()
    if context.group.rank == 0:
        save_tensors({"items": teacher.items}, items)
    return teacher
