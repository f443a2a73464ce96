"""The collaborative embeddings, fitted or imported, and the fold-in that gives later users and items theirs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.als import fit_als
from raysys.backbone.bpr import fit_bpr
from raysys.backbone.foldin import FoldIn, fit_ridge, least_squares, liked_embeddings, whitener
from raysys.backbone.imported import Imported
from raysys.backbone.matrices import Embeddings
from raysys.config import BackboneSettings
from raysys.errors import InputError
from raysys.items.placement import simulate
from raysys.platform.memory import release_memory
from raysys.training.user_files import Likes, TrainedUsers, find_audiences
from raysys.training.worker import Worker
from raysys.users.segment import Segment

FOLDED_AT_ONCE = 256
FOLD_IN_USERS = 8192  # who fit the map into the backbone's space


class Backbone(NamedTuple):
    """All of it but the users' embeddings, which are large and soon on disk."""

    items: Tensor  # [items, width]
    is_embedded: Tensor  # [items]
    warm_rows: Tensor  # of the items with likes, text and an embedding
    fold_in: FoldIn
    whiten_users: Tensor


def fit_backbone(worker: Worker, users: TrainedUsers, likes: Likes, item_vectors: Tensor) -> tuple[Tensor, Backbone]:
    """Also the embeddings of this worker's users, in the precision that they are stored in."""
    plan, group = worker.plan, worker.group
    if plan.imported:
        embeddings, is_embedded = _imported(worker, plan.imported, users.segment(worker), likes)
    else:
        embeddings, is_embedded = _fitted(worker, users.segment(worker), likes, item_vectors)
    warm_rows = (is_embedded & (likes.counts > 0) & torch.from_numpy(worker.has_text)).nonzero()[:, 0]
    if len(warm_rows) < 2:
        raise InputError("fewer than 2 warm items with text have an embedding; do the ids of --item-embeddings match?")
    fold_in = _fit_fold_in(worker, embeddings, likes.matrix, is_embedded)
    whiten_users = group.first(whitener(group.sum(embeddings.users.T @ embeddings.users)))
    release_memory()
    stored = embeddings.users if plan.imported else embeddings.users.to(users.vectors.dtype)
    return stored, Backbone(embeddings.items, is_embedded, warm_rows, fold_in, whiten_users)


def fit_embeddings(worker: Worker, likes: sparse.csr_array, settings: BackboneSettings, role: str) -> Embeddings:
    arguments = likes, settings, worker.group, worker.plan.settings.seed, worker.device
    advance, start = worker.reporter.stage(f"Fitting the {role} ({settings.kind})"), None
    if previous := worker.previous:
        start = previous.carried(previous.columns.embeddings.base, torch.zeros(likes.shape[1], settings.width))
    users, items = fit_als(*arguments, advance, start) if settings.kind == "als" else fit_bpr(*arguments, advance)
    return Embeddings(users.detach().cpu(), items.detach().cpu())


def _fitted(worker: Worker, users: Segment, likes: Likes, item_vectors: Tensor) -> tuple[Embeddings, Tensor]:
    """With which items have an embedding."""
    settings, pairs = worker.plan.settings, likes.matrix
    if settings.cold.update == "retrain":
        cold = np.flatnonzero((likes.counts == 0).numpy() & worker.has_text)
        pairs = pairs + _simulated(worker, users, item_vectors, cold)
    return fit_embeddings(worker, pairs, settings.backbone, "backbone"), worker.item_counts(pairs) > 0


def _imported(worker: Worker, imported: Imported, users: Segment, likes: Likes) -> tuple[Embeddings, Tensor]:
    """With which items have an embedding."""
    embeddings = imported.read(pd.Index(users.directory.ids.to_pandas()), pd.Index(worker.plan.items.ids))
    is_warm = likes.counts > 0
    is_embedded = is_warm & embeddings.items.any(1)
    found = int(worker.group.sum(embeddings.users.any(1).sum()))
    worker.reporter.say(
        f"Imported embeddings for {found:,} of {worker.plan.users:,} users "
        f"and {int(is_embedded.sum()):,} of {int(is_warm.sum()):,} warm items; the others are folded in"
    )
    if not found:
        raise InputError(f"{imported.users.origin}: none of its user ids is in the interactions")
    return embeddings._replace(items=embeddings.items * is_embedded[:, None]), is_embedded


def _simulated(worker: Worker, users: Segment, vectors: Tensor, cold: np.ndarray) -> sparse.csr_array:
    """Eq. 4: the simulated pairs [this worker's users, items] of the cold items."""
    simulated = sparse.lil_array((len(users.rows), len(vectors)), dtype=np.float32)
    for rows, audiences in find_audiences(worker, users, vectors, cold, with_embeddings=False):
        texts = [worker.plan.items.texts[row] for row in rows]
        chosen = audiences.ids[simulate(audiences, texts, worker.plan.settings.cold)]
        own, items = users.directory.find(chosen.ravel()), rows.repeat(chosen.shape[1])
        simulated[own[own >= 0], items[own >= 0]] = 1
    return simulated.tocsr()


def _fit_fold_in(worker: Worker, embeddings: Embeddings, likes: sparse.csr_array, is_embedded: Tensor) -> FoldIn:
    """Learn to embed a user from their likes, and embed in place those whom an imported backbone lacks."""
    if worker.plan.imported:
        likes = (likes * is_embedded.numpy()).tocsr()
        likes.eliminate_zeros()
    whiten = worker.group.first(whitener(embeddings.items.T @ embeddings.items))

    def solve(users: np.ndarray) -> Tensor:
        batches = np.array_split(users, 1 + len(users) // FOLDED_AT_ONCE)
        liked = (liked_embeddings(likes[batch], embeddings.items.__getitem__) for batch in batches)
        return torch.cat([least_squares(partners, whiten) for partners in liked])

    has_one = embeddings.users.norm(dim=1).numpy() > 0
    # Where all have one, the sample is the model's first users, however many workers there are.
    most = max(0, FOLD_IN_USERS - worker.rows.start) if has_one.all() else FOLD_IN_USERS
    sample = np.flatnonzero(has_one)[:most]
    gathered = worker.group.everyone((solve(sample), embeddings.users[torch.from_numpy(sample)]))
    solved, actual = (torch.cat(column) for column in zip(*gathered, strict=True))
    into_space = fit_ridge(solved, actual, 1.0)

    lacking = np.flatnonzero(~has_one & (np.diff(likes.indptr) > 0))
    embeddings.users[torch.from_numpy(lacking)] = into_space(solve(lacking))
    return FoldIn(whiten, into_space)
