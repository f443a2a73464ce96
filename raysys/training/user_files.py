"""A worker's users on their way into the model folder, and their part in finding audiences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.audience.merge import Audiences, merge
from raysys.model.folder import USERS
from raysys.platform.locations import Location
from raysys.platform.ranges import slices
from raysys.platform.rows import Tensors, range_file, read_rows, write_rows
from raysys.platform.threads import side_by_side
from raysys.training.worker import Worker
from raysys.users.directory import Directory
from raysys.users.segment import INDEX_SUFFIX, Segment, open_segments

SEARCHED_AT_ONCE = 256
APPROXIMATE_FROM = 1 << 28  # users times width: an int8 scan of that many takes about 10 ms
COMPACT_FROM = 1 << 23  # the same where there are so many items to place that each may take far less


class TrainedUsers(NamedTuple):
    """This worker's."""

    directory: Tensors
    vectors: Tensor
    bias: Tensor

    @classmethod
    def read(cls, worker: Worker, directory: Tensors, checkpoint: Location) -> TrainedUsers:
        return cls(directory, **read_rows(checkpoint, worker.rows, "vectors", "bias"))

    def tensors(self, embeddings: Tensor) -> Tensors:
        return self.directory | {"vectors": self.vectors, "bias": self.bias, "embeddings": embeddings}

    def segment(self, worker: Worker) -> Segment:
        """Without embeddings, which are still to come."""
        return Segment(worker.rows, self.tensors(torch.empty(0)), 0, worker.device)


class Likes(NamedTuple):
    """The fitted ones."""

    matrix: sparse.csr_array  # [this worker's users, items]
    counts: Tensor  # [items], on all workers

    @classmethod
    def of(cls, worker: Worker, users: TrainedUsers) -> Likes:
        matrix = Directory(users.directory, slice(0, len(worker.rows))).likes(len(worker.plan.items.ids))
        return cls(matrix, worker.item_counts(matrix))


def index_users(worker: Worker, users: TrainedUsers, item_vectors: Tensor) -> dict[str, float]:
    """Give the users of a large model an approximate index, and return what was measured of it."""
    most = COMPACT_FROM if worker.plan.settings.catalogue.compact else APPROXIMATE_FROM
    if worker.plan.users * item_vectors.shape[1] <= most:
        return {}
    from raysys.index.inverted import build_index

    worker.reporter.stage("Indexing users")
    index, measured = build_index(users.vectors, users.bias, item_vectors[torch.from_numpy(worker.has_text)])
    if index:
        index.save(range_file(worker.plan.draft / USERS, worker.rows, INDEX_SUFFIX))
    return measured


def write_users(worker: Worker, users: TrainedUsers, embeddings: Tensor) -> int:
    """Returns the bytes of all but the vocabulary."""
    write_rows(worker.plan.draft / USERS, worker.rows, users.tensors(embeddings))
    return embeddings.nbytes + sum(tensor.nbytes for tensor in users.directory.values())


def open_users(worker: Worker) -> Segment:
    """As `write_users` left them, memory-mapped."""
    worker.group.barrier()
    (segment,) = open_segments(worker.plan.draft / USERS, worker.rows, worker.device)
    return segment


def find_audiences(
    worker: Worker, users: Segment, vectors: Tensor, items: np.ndarray, *, with_embeddings: bool
) -> Iterator[tuple[np.ndarray, Audiences]]:
    """For batches of the rows `items`. The workers are the shards here, and merge their answers as the router does."""
    k = worker.plan.settings.cold.pool
    batches = [items[batch] for batch in slices(len(items), SEARCHED_AT_ONCE)]
    answers = side_by_side(lambda rows: users.search(vectors[rows].numpy(), k, with_embeddings), batches)
    for rows, answer in zip(batches, answers, strict=True):
        yield rows, merge(worker.group.everyone(answer), worker.plan.users, k)
