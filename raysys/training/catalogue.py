"""Filling the catalogue's columns: each item's audience, its estimates from text, and its neighbours."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysys.encoders.features import Standardiser
from raysys.items.catalogue import Catalogue
from raysys.items.columns import ItemColumns
from raysys.items.neighbours import Neighbours, collaborative_neighbours
from raysys.items.placement import Estimates, PlacementStatistics, Placer, Read, Trained, fold
from raysys.items.trained import TrainedItems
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
    ids, texts = worker.plan.items
    standardiser = Standardiser.fit(items.features[backbone.warm_rows])
    read = Read(texts, standardiser(items.features), meaning.vectors)
    statistics = PlacementStatistics.fit(
        backbone.warm_rows, read, standardiser, audiences.folded, backbone.items, likes.counts, backbone.whiten_users
    )
    worker.reporter.stage("Finding items liked together")
    together = collaborative_neighbours(likes.matrix, likes.counts, worker.group)
    placer = Placer(statistics, read, Trained(likes.counts, backbone.items, together), worker.plan.settings.cold)
    estimates, lexical = _from_text(worker, placer, read, audiences.folded)
    is_warm = likes.counts > 0
    together = _with_borrowed(placer, Neighbours(estimates.semantic_rows, estimates.semantic_weights), ~is_warm)

    columns = ItemColumns(
        likes=likes.counts,
        first_liked=in_time.first_liked,
        available=is_warm | torch.from_numpy(worker.has_text),
        popularity=torch.where(is_warm, likes.counts.float().log(), estimates.popularity),
        features=read.features,
        lengths=standardiser.lengths(items.features),
        meaning=meaning.vectors,
        meaning_lengths=meaning.lengths,
        vectors=items.vectors,
        log_sum=audiences.log_sum,
        embeddings=torch.where(backbone.is_embedded[:, None], backbone.items, estimates.embeddings),
        regressed=estimates.regressed,
        borrowed=estimates.borrowed,
        sequence=torch.zeros(len(ids), 0),
        collaborative_rows=together.rows,
        collaborative_weights=together.weights,
        semantic_rows=estimates.semantic_rows,
        semantic_weights=estimates.semantic_weights,
        lexical_rows=lexical.rows,
        lexical_weights=lexical.weights,
    )
    trained = TrainedItems.without_facts(ids, texts, likes.counts.numpy(), worker.plan.published)
    return Catalogue(trained, columns, in_time.trends), statistics


def _with_borrowed(placer: Placer, similar: Neighbours, is_cold: Tensor) -> Neighbours:
    """Every item's collaborative neighbours."""
    rows, weights = placer.trained.together.rows.int(), placer.trained.together.weights.clone()
    for cold in filter(len, is_cold.nonzero()[:, 0].split(PLACED_AT_ONCE)):
        rows[cold], weights[cold] = placer.collaborative_neighbours(
            Neighbours(similar.rows[cold], similar.weights[cold])
        )
    return Neighbours(rows, weights)


def _from_text(worker: Worker, placer: Placer, items: Read, folded: Tensor) -> tuple[Estimates, Neighbours]:
    """Place every item as if it were new, each worker its share. An anchor is not its own neighbour."""
    texts, advance = worker.plan.items.texts, worker.reporter.stage("Finding similar texts")
    own = torch.full((len(texts),), -1).index_put_((placer.anchors,), torch.arange(len(placer.anchors)))
    batches = torch.arange(len(texts)).split(PLACED_AT_ONCE)
    share, placed = worker.group.share(len(batches)), []
    for rows in batches[share.start : share.stop]:
        some = items.take(rows)
        lexical = placer.lexical_neighbours(some.texts, own[rows])
        placed.append((placer.estimates(some, folded[rows], own[rows]), lexical))
        advance(len(placed) / len(share))
    estimates, neighbours = zip(*worker.group.chained(placed), strict=True)
    return Estimates(*map(torch.cat, zip(*estimates, strict=True))), Neighbours(
        *map(torch.cat, zip(*neighbours, strict=True))
    )
