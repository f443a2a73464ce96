"""Placing every item as if it were new, in pieces. A resumed run keeps those that came from the same fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from raysys.items.description import Read
from raysys.items.neighbours import Neighbours
from raysys.items.placement import Placer, fold
from raysys.platform.locations import Location
from raysys.platform.rows import Tensors, load_tensors, piece_files, prefixed, save_tensors
from raysys.platform.threads import side_by_side
from raysys.training.backbone import Backbone
from raysys.training.user_files import find_audiences
from raysys.training.worker import Worker
from raysys.users.segment import Segment

PIECE = 1 << 13  # items
PLACED_AT_ONCE = 256


class FoldedAudiences(NamedTuple):
    folded: Tensor  # [items, backbone's width]
    log_sum: Tensor  # [items]


def placement_folder(worker: Worker, *fitted: Tensor) -> Location:
    """It is named after what was `fitted`, whose last bits may differ on other workers. Any other is dropped."""
    digest = xxhash.xxh3_64()
    for tensor in fitted:
        digest.update(tensor.contiguous().numpy())
    folder = worker.plan.work / "placed" / worker.group.first(digest.hexdigest())
    if not worker.group.first(folder.exists()):
        worker.clear(folder.parent)
    return folder


def fold_audiences(
    worker: Worker, users: Segment, vectors: Tensor, backbone: Backbone, folder: Location
) -> FoldedAudiences:
    """Eq. 4 and 5. Each worker has some of the users, so all take part in every piece."""
    texts, settings = worker.plan.items.texts, worker.plan.settings.cold
    pieces, advance = piece_files(folder / "audiences", len(texts), PIECE), worker.reporter.stage("Finding audiences")
    for file, piece in _lacking(worker, pieces):
        batches = []
        for rows, audiences in find_audiences(worker, users, vectors, np.array(piece), with_embeddings=True):
            folded = fold(audiences, [texts[row] for row in rows], settings, backbone.whiten_users)
            batches.append(FoldedAudiences(folded, torch.from_numpy(audiences.log_sum))._asdict())
            advance(rows[-1] / len(texts))
        if worker.leads:
            save_tensors(_joined(batches), file)
    return FoldedAudiences(**_assembled(worker, pieces))


def place_by_text(worker: Worker, placer: Placer, items: Read, folded: Tensor, folder: Location) -> Tensors:
    """By the name of the catalogue's column. The workers share out the pieces. An anchor is not its own neighbour."""
    count, group = len(items.texts), worker.group
    own = torch.full((count,), -1).index_put_((placer.anchors,), torch.arange(len(placer.anchors)))

    def place(rows: Tensor) -> Tensors:
        some = items.take(rows)
        estimates = placer.estimates(some, folded[rows], own[rows])
        lexical = placer.lexical_neighbours(some.texts, own[rows])
        together = _liked_together(placer, rows, estimates.similar)
        columns = estimates._asdict() | prefixed("lexical_", lexical._asdict())
        return placer.shape.stored(columns | prefixed("collaborative_", together._asdict()))

    # Whole batches, so that a result does not depend on the number of workers.
    size = min(PIECE, PLACED_AT_ONCE * -(-count // (PLACED_AT_ONCE * group.size)))
    pieces = piece_files(folder / "texts", count, size)
    share = _lacking(worker, pieces)[group.rank :: group.size]
    advance = worker.reporter.stage("Finding similar texts")
    for number, (file, piece) in enumerate(share):
        batches = []
        for placed in side_by_side(place, torch.arange(piece.start, piece.stop).split(PLACED_AT_ONCE)):
            batches.append(placed)
            advance((number + len(batches) * PLACED_AT_ONCE / size) / len(share))
        save_tensors(_joined(batches), file)
    return _assembled(worker, pieces)


def _liked_together(placer: Placer, rows: Tensor, similar: Neighbours) -> Neighbours:
    """A warm item's own, and for a cold one those of `similar` texts."""
    near, weights = placer.trained.together.rows[rows].int(), placer.trained.together.weights[rows]
    if (cold := placer.trained.likes[rows] == 0).any():
        near[cold], weights[cold] = placer.collaborative_neighbours(
            Neighbours(similar.rows[cold], similar.weights[cold])
        )
    return Neighbours(near, weights)


def _lacking(worker: Worker, pieces: dict[Location, range]) -> list[tuple[Location, range]]:
    are_done = worker.group.once(lambda: [file.exists() for file in pieces])
    return [piece for piece, is_done in zip(pieces.items(), are_done, strict=True) if not is_done]


def _assembled(worker: Worker, pieces: dict[Location, range]) -> Tensors:
    worker.group.barrier()
    return _joined([load_tensors(file) for file in pieces])


def _joined(parts: Sequence[Tensors]) -> Tensors:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
