"""Filling the catalogue's columns: each item's audience, its estimates from text, and its neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysys.backbone.foldin import fit_ridge
from raysys.encoders.features import Standardiser
from raysys.items.catalogue import Catalogue
from raysys.items.columns import ItemColumns
from raysys.items.description import Describer, Read
from raysys.items.liked_together import collaborative_neighbours
from raysys.items.neighbours import Neighbours
from raysys.items.placement import (
    Estimates,
    PlacementStatistics,
    Placer,
    Trained,
    choose_anchors,
    fold,
    regress_on_text,
)
from raysys.items.shape import shape_of
from raysys.items.trained import TrainedItems
from raysys.recommend.learned import Learned
from raysys.training.backbone import Backbone
from raysys.training.features import EncodedItems, Meaning
from raysys.training.trends import LogInTime
from raysys.training.user_files import Likes, find_audiences
from raysys.training.worker import Worker
from raysys.users.segment import Segment

PLACED_AT_ONCE = 256


class FoldedAudiences(NamedTuple):
    folded: Tensor  # [items, backbone's width]
    log_sum: Tensor  # [items]


def fold_audiences(worker: Worker, users: Segment, items: EncodedItems, backbone: Backbone) -> FoldedAudiences:
    """Eq. 4 and 5 for every item, as if it were new."""
    texts, settings = worker.plan.items.texts, worker.plan.settings.cold
    advance, folded, log_sums = worker.reporter.stage("Finding audiences"), [], []
    for rows, audiences in find_audiences(worker, users, items.vectors, np.arange(len(texts)), with_embeddings=True):
        folded.append(fold(audiences, [texts[row] for row in rows], settings, backbone.whiten_users))
        log_sums.append(torch.from_numpy(audiences.log_sum))
        advance(rows[-1] / len(texts))
    return FoldedAudiences(torch.cat(folded), torch.cat(log_sums))


def build_catalogue(
    worker: Worker,
    items: EncodedItems,
    meaning: Meaning,
    audiences: FoldedAudiences,
    likes: Likes,
    backbone: Backbone,
    in_time: LogInTime,
) -> tuple[Catalogue, PlacementStatistics]:
    """The sequence model's vectors are still to come."""
    (ids, texts), shape = worker.plan.items, shape_of(worker.plan.settings)
    standardiser, features = _standardised(worker, items, meaning, backbone.warm_rows)
    read = Read(texts, features, meaning.vectors)
    worker.reporter.stage("Finding items liked together")
    together = collaborative_neighbours(likes.matrix, likes.counts, worker.group, shape.collaborative)
    trained = Trained(likes.counts, backbone.items, together)
    placer = _fit_placer(worker, read, standardiser, trained, audiences.folded, backbone)
    estimates, lexical, together = _from_text(worker, placer, read, audiences.folded)
    is_warm = likes.counts > 0

    columns = ItemColumns(
        likes=likes.counts,
        first_liked=in_time.first_liked,
        available=is_warm | torch.from_numpy(worker.has_text),
        popularity=torch.where(is_warm, likes.counts.float().log(), estimates.popularity),
        features=read.features,
        lengths=standardiser.lengths(items.features),
        meaning=meaning.vectors,
        meaning_lengths=meaning.lengths,
        vectors=items.vectors.to(shape.dtype),
        log_sum=audiences.log_sum,
        embeddings=torch.where(backbone.is_embedded[:, None], backbone.items, estimates.embeddings).to(shape.dtype),
        regressed=estimates.regressed.to(shape.dtype),
        borrowed=estimates.borrowed.to(shape.dtype),
        sequence=torch.zeros(len(ids), 0),
        collaborative_rows=together.rows,
        collaborative_weights=together.weights.to(shape.dtype),
        semantic_rows=estimates.semantic_rows,
        semantic_weights=estimates.semantic_weights.to(shape.dtype),
        lexical_rows=lexical.rows,
        lexical_weights=lexical.weights.to(shape.dtype),
    )
    listed = TrainedItems.without_facts(ids, texts, likes.counts.numpy(), worker.plan.published)
    return Catalogue(listed, columns, in_time.trends), placer.statistics


def index_items(worker: Worker, learned: Learned) -> None:
    if learned.retrieves:
        worker.reporter.stage("Indexing items")
        learned.index_items()


def _standardised(worker: Worker, items: EncodedItems, meaning: Meaning, warm: Tensor) -> tuple[Standardiser, Tensor]:
    """Where one encoder reads both items and profiles, a compact catalogue keeps its features once."""
    settings = worker.plan.settings
    if settings.catalogue.compact and settings.profile_encoder == settings.encoder:
        return meaning.encoder.standardiser, meaning.vectors
    standardiser = Standardiser.fit(items.features[warm])
    return standardiser, standardiser.of_table(items.features, shape_of(settings).dtype)


def _fit_placer(
    worker: Worker, items: Read, standardiser: Standardiser, trained: Trained, folded: Tensor, backbone: Backbone
) -> Placer:
    warm, shape = backbone.warm_rows, shape_of(worker.plan.settings)
    rows = choose_anchors(warm, trained.likes, shape.anchors)
    anchors = items.take(rows)
    describer = Describer(anchors.texts)
    from_text = regress_on_text(warm, items, describer, trained)
    from_users = fit_ridge(folded[warm], trained.embeddings[warm], 1.0)
    statistics = PlacementStatistics(rows, describer.terms, standardiser, from_text, backbone.whiten_users, from_users)
    return Placer(statistics, describer, anchors, trained, worker.plan.settings.cold, shape)


def _from_text(worker: Worker, placer: Placer, items: Read, folded: Tensor) -> tuple[Estimates, Neighbours, Neighbours]:
    """Every item's estimates as if it were new, and its lexical and collaborative neighbours.

    Each worker places its share. An anchor is not its own neighbour.
    """
    count, advance = len(items.texts), worker.reporter.stage("Finding similar texts")
    own = torch.full((count,), -1).index_put_((placer.anchors,), torch.arange(len(placer.anchors)))
    batches = torch.arange(count).split(PLACED_AT_ONCE)
    share, placed = worker.group.share(len(batches)), []
    for rows in batches[share.start : share.stop]:
        some = items.take(rows)
        estimates = placer.estimates(some, folded[rows], own[rows])
        lexical = placer.lexical_neighbours(some.texts, own[rows])
        placed.append((estimates, lexical, _liked_together(placer, rows, estimates.similar)))
        advance(len(placed) / len(share))
    all_estimates, all_lexical, all_together = zip(*worker.group.chained(placed), strict=True)
    return Estimates(*_joined(all_estimates)), Neighbours(*_joined(all_lexical)), Neighbours(*_joined(all_together))


def _liked_together(placer: Placer, rows: Tensor, similar: Neighbours) -> Neighbours:
    """A warm item's own, and for a cold one those of `similar` texts."""
    near, weights = placer.trained.together.rows[rows].int(), placer.trained.together.weights[rows]
    if (cold := placer.trained.likes[rows] == 0).any():
        near[cold], weights[cold] = placer.collaborative_neighbours(
            Neighbours(similar.rows[cold], similar.weights[cold])
        )
    return Neighbours(near, weights)


def _joined(batches: Sequence[tuple[Tensor, ...]]) -> list[Tensor]:
    return [torch.cat(column) for column in zip(*batches, strict=True)]
