"""Filling the catalogue's columns: what the encoders, the log and placement say of each item."""

import torch
from torch import Tensor

from raysys.backbone.foldin import fit_ridge
from raysys.encoders.features import Standardiser
from raysys.items.catalogue import Catalogue
from raysys.items.columns import ItemColumns
from raysys.items.description import Describer, Read
from raysys.items.liked_together import collaborative_neighbours
from raysys.items.placement import (
    PlacementStatistics,
    Placer,
    Trained,
    choose_anchors,
    regress_on_text,
)
from raysys.items.shape import shape_of
from raysys.items.trained import TrainedItems
from raysys.platform.locations import Location
from raysys.recommend.learned import Learned
from raysys.training.backbone import Backbone
from raysys.training.features import EncodedItems, Meaning
from raysys.training.placing import FoldedAudiences, place_by_text
from raysys.training.trends import LogInTime
from raysys.training.user_files import Likes
from raysys.training.worker import Worker


def build_catalogue(
    worker: Worker,
    items: EncodedItems,
    meaning: Meaning,
    audiences: FoldedAudiences,
    likes: Likes,
    backbone: Backbone,
    in_time: LogInTime,
    folder: Location,
) -> tuple[Catalogue, PlacementStatistics]:
    """The sequence model's vectors are still to come. `folder` is from `placement_folder`."""
    (ids, texts), shape = worker.plan.items, shape_of(worker.plan.settings)
    standardiser, features = _standardised(worker, items, meaning, backbone.warm_rows)
    read = Read(texts, features, meaning.vectors)
    worker.reporter.stage("Finding items liked together")
    together = collaborative_neighbours(likes.matrix, likes.counts, worker.group, shape.collaborative)
    trained = Trained(likes.counts, backbone.items, together)
    placer = _fit_placer(worker, read, standardiser, trained, audiences.folded, backbone)
    placed, is_warm = place_by_text(worker, placer, read, audiences.folded, folder), likes.counts > 0
    placed["popularity"] = torch.where(is_warm, likes.counts.float().log(), placed["popularity"])
    placed["embeddings"][backbone.is_embedded] = backbone.items[backbone.is_embedded].to(shape.dtype)

    columns = ItemColumns(
        likes=likes.counts,
        first_liked=in_time.first_liked,
        available=is_warm | torch.from_numpy(worker.has_text),
        features=read.features,
        lengths=standardiser.lengths(items.features),
        meaning=meaning.vectors,
        meaning_lengths=meaning.lengths,
        vectors=items.vectors.to(shape.dtype),
        log_sum=audiences.log_sum,
        sequence=torch.zeros(len(ids), 0),
        **placed,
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
