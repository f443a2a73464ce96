"""Fitting MF, NGCF or LightGCN by BPR, oriented towards users or towards items (Eq. 9)."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding, softplus

from raysys.backbone.graph import GraphModel
from raysys.backbone.matrices import Embeddings
from raysys.config import BackboneSettings
from raysys.platform.group import Group

# Averaging over the graph regularises LightGCN, and slows it; the others need a penalty instead.
RATES = {"mf": 0.02, "ngcf": 0.05, "lightgcn": 0.05}
DECAYS = {"mf": 3e-3, "ngcf": 1e-2, "lightgcn": 2e-4}


def bpr_loss(anchor: Tensor, liked: Tensor, other: Tensor) -> Tensor:
    """Eq. 9 for each row of three [pairs, d] tensors. The anchor is the item, or the user in the usual BPR."""
    return softplus((anchor * (other - liked)).sum(1))


def fit_bpr(
    likes: sparse.csr_array,
    settings: BackboneSettings,
    group: Group,
    seed: int,
    device: torch.device,
    advance: Callable[[float], None],
) -> Embeddings:
    """`likes` [this worker's users, items]. Negative users are the worker's own, which are a fair sample of all."""
    model = GraphModel(likes, settings, group, seed, device)
    rate = settings.learning_rate or RATES[settings.kind]
    decay = DECAYS[settings.kind] if settings.decay is None else settings.decay
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    random = np.random.default_rng([seed, group.rank])
    pairs = likes.tocoo()
    popularity = group.sum(torch.tensor(np.bincount(pairs.col, minlength=likes.shape[1]), device=device)).cpu().numpy()
    warm, total = np.flatnonzero(popularity), popularity.sum()
    batch = min(settings.batch_size, total)
    count = int(np.ceil(batch * likes.nnz / total))

    for step in range(settings.steps):
        chosen = random.integers(max(1, likes.nnz), size=count)
        user, item = pairs.row[chosen], pairs.col[chosen]
        if settings.orientation == "item":
            other = random.integers(likes.shape[0], size=count)
            rows, sides, negative = (item, user, other), (1, 0, 0), (other, item)
        else:
            other = random.choice(warm, count)
            rows, sides, negative = (user, item, other), (0, 1, 1), (user, other)
        is_negative = likes[negative] == 0 if count else np.zeros(0, bool)
        weight = torch.tensor(pairs.data[chosen] * is_negative, device=device)
        indices = [torch.tensor(row, dtype=torch.long, device=device) for row in rows]

        final = model()
        triple = [embedding(index, final[side]) for index, side in zip(indices, sides, strict=True)]
        squares = [table.square().sum(1) for table in (model.users, model.items)]
        penalty = sum(squares[side][index].sum() for index, side in zip(indices, sides, strict=True))
        optimiser.zero_grad()
        ((bpr_loss(*triple) @ weight + decay / 2 * penalty) / batch).backward()
        group.sum_gradients(parameter for parameter in model.parameters() if parameter is not model.users)
        optimiser.param_groups[0]["lr"] = rate * min(1, 2 - 2 * step / settings.steps)
        optimiser.step()
        advance((step + 1) / settings.steps)
    with torch.no_grad():
        return model.eval()()
