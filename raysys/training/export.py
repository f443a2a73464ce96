"""From the best checkpoint to a model folder: audiences, the backbone, cold embeddings and the catalogue."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from raysys.backbone.foldin import FoldIn, fit_ridge, least_squares, whitener
from raysys.backbone.matrices import Embeddings
from raysys.errors import InputError
from raysys.memory import release_memory
from raysys.model.checked import CPU
from raysys.model.network import TrainedNetwork, adapted_encoder
from raysys.model.verdict import recorded
from raysys.ranking.catalogue import Catalogue
from raysys.ranking.neighbours import collaborative_neighbours
from raysys.ranking.placement import Placer, fit_statistics, fold, lengths, simulate, standardise, user_fold_in
from raysys.ranking.ranker import liked_embeddings
from raysys.search.directory import Directory
from raysys.search.merge import Audiences, merge
from raysys.search.shard import INDEX, Segment, UserShard
from raysys.store import folder as files
from raysys.store.locations import Location, copy
from raysys.store.rows import Tensors, load_tensors, part_path, read_rows, save_tensors, write_rows
from raysys.training.context import Context
from raysys.training.start import starting_features

BATCH = 256
FOLD_IN_USERS = 8192
APPROXIMATE_FROM = 1 << 28  # users times width: an int8 scan of that many takes about 10 ms


class Exported(NamedTuple):
    users: Segment
    catalogue: Catalogue
    fold_in: FoldIn
    measured: dict[str, float]  # of an approximate index
    user_bytes: int  # beside the vocabulary's


def export(context: Context, users: Tensors, checkpoint: Location, folder: Location) -> Exported:
    """Write everything but the blend and the manifest. `users` is the `directory_of` this worker's fitted pairs.

    It is emptied once it is on disk.
    """
    plan, group = context.plan, context.group
    settings, texts = plan.settings, plan.items.texts
    release_memory()
    likes = Directory(users, slice(0, len(context.rows))).likes(len(texts))
    counts = context.item_counts(likes)

    weights = partial(with_verdicts, context, checkpoint, context.verdicts)
    judged = context.write_once(checkpoint / "judged.safetensors", weights)
    network = TrainedNetwork(judged, settings, context.device)
    if settings.encoder.lora.rank:
        features = context.features(checkpoint / "features.safetensors", lambda: network.encoder)
    else:
        features = starting_features(context)
    with torch.no_grad():
        vectors = network.head(features.to(context.device)).cpu()

    context.clear(folder)
    users |= read_rows(checkpoint, context.rows, "vectors", "bias")
    measured = _index(context, users, vectors[torch.from_numpy(context.has_text)], folder / files.USERS)
    release_memory()
    backbone, embedded = _backbone(context, users, likes, counts, vectors)
    anchors = (embedded & (counts > 0) & torch.from_numpy(context.has_text)).nonzero()[:, 0]
    if len(anchors) < 2:
        raise InputError("fewer than 2 warm items with text have an embedding; do the ids of --item-embeddings match?")
    statistics = _fit_fold_in(context, backbone, likes, embedded)
    statistics["whiten_users"] = group.first(whitener(group.sum(backbone.users.T @ backbone.users)))
    release_memory()
    users["embeddings"] = backbone.users if plan.imported else backbone.users.to(users["vectors"].dtype)
    backbone = backbone._replace(users=torch.empty(0))
    write_rows(folder / files.USERS, context.rows, users)
    size = sum(users[name].nbytes for name in users.keys() - {"vectors", "bias"})
    users.clear()
    release_memory()
    group.barrier()
    (shard,) = UserShard(folder / files.USERS, context.rows, context.device).segments

    advance, folded, log_sums = context.reporter.stage("Finding audiences"), [], []
    for rows, audiences in _audiences(context, shard, vectors, np.arange(len(texts)), with_embeddings=True):
        folded.append(fold(audiences, [texts[row] for row in rows], settings.cold, statistics["whiten_users"]))
        log_sums.append(torch.from_numpy(audiences.log_sum))
        advance(rows[-1] / len(texts))
    statistics |= fit_statistics(anchors, features, torch.cat(folded), backbone.items, counts)

    context.reporter.stage("Finding items liked together")
    together = collaborative_neighbours(likes, counts, group)
    tensors = {
        "likes": counts,
        "available": (counts > 0) | torch.from_numpy(context.has_text),
        "features": standardise(features, statistics),
        "lengths": lengths(features, statistics),
        "vectors": vectors,
        "log_sum": torch.cat(log_sums),
        "embeddings": backbone.items,
        "collaborative_rows": together.rows.int(),
        "collaborative_weights": together.weights,
    }
    placer = Placer(statistics, Catalogue(*plan.items, tensors), settings.cold)
    tensors = tensors | _from_text(context, placer, tensors["features"], torch.cat(folded))
    tensors["embeddings"] = torch.where(embedded[:, None], backbone.items, tensors["embeddings"])
    tensors["popularity"] = torch.where(counts > 0, counts.float().log(), tensors["popularity"])
    catalogue = Catalogue(*plan.items, tensors)

    if group.rank == 0:
        copy(judged, folder / files.ENCODER)
        save_tensors(statistics, folder / files.PLACEMENT)
        catalogue.save(folder)
    release_memory()
    return Exported(shard, catalogue, user_fold_in(statistics), measured, size)


def with_verdicts(context: Context, checkpoint: Location, earlier: Tensors) -> Tensors:
    """The network's weights, and which encoders infer in int8. Adapters make another model, which is judged anew."""
    settings, weights = context.plan.settings.encoder, load_tensors(checkpoint / files.ENCODER)
    if not settings.lora.rank:
        return weights | earlier
    verdict = context.judge_int8(settings, lambda: adapted_encoder(settings, weights, CPU))
    return weights | recorded(earlier, "profiles") | verdict.record("encoder")


def _index(context: Context, users: Tensors, items: Tensor, folder: Location) -> dict[str, float]:
    """Give the users of a large model an approximate index."""
    if context.plan.users * items.shape[1] <= APPROXIMATE_FROM:
        return {}
    from raysys.search.approximate import build_index

    context.reporter.stage("Indexing users")
    index, measured = build_index(users["vectors"], users["bias"], items)
    if index:
        index.save(part_path(folder, context.rows, INDEX))
    return measured


def _audiences(
    context: Context, shard: Segment, vectors: Tensor, items: np.ndarray, *, with_embeddings: bool
) -> Iterator[tuple[np.ndarray, Audiences]]:
    """The workers are the shards here, and merge their answers as the router does."""
    k = context.plan.settings.cold.pool
    for start in range(0, len(items), BATCH):
        rows = items[start : start + BATCH]
        partials = context.group.everyone(shard.search(vectors[rows].numpy(), k, with_embeddings))
        yield rows, merge(partials, context.plan.users, k)


def _backbone(
    context: Context, users: Tensors, likes: sparse.csr_array, counts: Tensor, vectors: Tensor
) -> tuple[Embeddings, Tensor]:
    """The embeddings, and which items have one."""
    plan, shard = context.plan, Segment(context.rows, users | {"embeddings": torch.empty(0)}, 0, context.device)
    if plan.imported:
        backbone = plan.imported.read(pd.Index(shard.directory.ids.to_pandas()), pd.Index(plan.items.ids))
        embedded = (counts > 0) & backbone.items.any(1)
        found = int(context.group.sum(backbone.users.any(1).sum()))
        context.reporter.say(
            f"Imported embeddings for {found:,} of {plan.users:,} users "
            f"and {int(embedded.sum()):,} of {int((counts > 0).sum()):,} warm items; the others are folded in"
        )
        if not found:
            raise InputError(f"{plan.imported.users.origin}: none of its user ids is in the interactions")
        return backbone._replace(items=backbone.items * embedded[:, None]), embedded
    if plan.settings.cold.update == "retrain":
        likes = likes + _simulated(context, shard, vectors, np.flatnonzero((counts == 0).numpy() & context.has_text))
    return context.fit_backbone(likes, plan.settings.backbone, "backbone"), context.item_counts(likes) > 0


def _simulated(context: Context, shard: Segment, vectors: Tensor, cold: np.ndarray) -> sparse.csr_array:
    """Eq. 4: the simulated pairs [this worker's users, items] of the cold items."""
    simulated = sparse.lil_array((len(shard.rows), len(vectors)), dtype=np.float32)
    for rows, audiences in _audiences(context, shard, vectors, cold, with_embeddings=False):
        chosen = audiences.ids[
            simulate(audiences, [context.plan.items.texts[row] for row in rows], context.plan.settings.cold)
        ]
        users = shard.directory.find(chosen.ravel())
        simulated[users[users >= 0], rows.repeat(chosen.shape[1])[users >= 0]] = 1
    return simulated.tocsr()


def _fit_fold_in(context: Context, backbone: Embeddings, likes: sparse.csr_array, embedded: Tensor) -> Tensors:
    """Learn to embed a user from their likes, and embed in place those whom an imported backbone lacks."""
    if context.plan.imported:
        likes = (likes * embedded.numpy()).tocsr()
        likes.eliminate_zeros()
    whiten = context.group.first(whitener(backbone.items.T @ backbone.items))
    known = backbone.users.norm(dim=1).numpy() > 0

    def solve(users: np.ndarray) -> Tensor:
        parts = np.array_split(users, 1 + len(users) // BATCH)
        return torch.cat([least_squares(liked_embeddings(likes[part], backbone.items), whiten) for part in parts])

    sample = np.flatnonzero(known[: max(0, FOLD_IN_USERS - context.rows.start)] if known.all() else known)[
        :FOLD_IN_USERS
    ]
    gathered = context.group.everyone((solve(sample), backbone.users[sample]))
    solved, actual = (torch.cat(column) for column in zip(*gathered, strict=True))
    into_space = fit_ridge(solved, actual, 1.0)
    missing = np.flatnonzero(~known & (np.diff(likes.indptr) > 0))
    backbone.users[missing] = into_space(solve(missing))
    return {"whiten_items": whiten, "from_items": into_space.weights}


def _from_text(context: Context, placer: Placer, features: Tensor, folded: Tensor) -> Tensors:
    """Place every item as if it were new, each worker its share. An anchor is not its own neighbour."""
    texts, advance = context.plan.items.texts, context.reporter.stage("Finding similar texts")
    own = torch.full((len(texts),), -1).index_put_((placer.anchors,), torch.arange(len(placer.anchors)))
    batches = torch.arange(len(texts)).split(BATCH)
    share, parts = context.group.share(len(batches)), []
    for rows in batches[share.start : share.stop]:
        lexical = placer.lexical([texts[row] for row in rows.tolist()], own[rows])
        parts.append(placer.estimates(features[rows], folded[rows], own[rows]) | lexical)
        advance(len(parts) / len(share))
    parts = [part for found in context.group.everyone(parts) for part in found]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
