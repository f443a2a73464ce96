"""Reading every item's text with an encoder, in pieces. A resumed run keeps those that it has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from raysys.encoders.encoder import Encoder
from raysys.platform.locations import Location, remove
from raysys.platform.ranges import slices
from raysys.platform.rows import BLOCK_ROWS, load_tensors, piece_files, save_tensors
from raysys.training.progress import READING
from raysys.training.warm import Known
from raysys.training.worker import Worker

LEAST_PIECE, PIECE = 256, 4096  # texts
LEAST_PIECES = 16  # where there are texts enough, so that workers get like shares
CHARACTERS_A_TEXT = 10  # what a text costs beyond its own, for the progress bar


@dataclass(frozen=True)
class Reading:
    """One encoder's pass over the items' `texts`. Each that is not `known` is read once."""

    path: Location  # of the result
    texts: list[str]
    encoder: Callable[[], Encoder]
    known: Callable[[], Known] | None = None

    @cached_property
    def earlier(self) -> Known | None:
        return self.known() if self.known else None

    @cached_property
    def pieces(self) -> dict[Location, list[str]]:
        """The texts of each piece's file. They do not depend on who reads them."""
        unread = [text for text in dict.fromkeys(self.texts) if not self.earlier or text not in self.earlier.rows]
        size, folder = min(PIECE, max(LEAST_PIECE, len(unread) // LEAST_PIECES)), self.path.with_suffix("")
        return {file: unread[rows.start : rows.stop] for file, rows in piece_files(folder, len(unread), size).items()}

    def lacking(self) -> dict[Location, list[str]]:
        return {} if self.path.exists() else {file: some for file, some in self.pieces.items() if not file.exists()}

    def assembled(self) -> Tensor:
        """[texts, width], once no piece is lacking."""
        distinct = {text: place for place, text in enumerate(dict.fromkeys(self.texts))}
        rows = np.array([self.earlier.rows.get(text, -1) if self.earlier else -1 for text in distinct])
        is_known, parts = rows >= 0, [load_tensors(file)["features"] for file in self.pieces]
        if self.earlier:
            known = rows[is_known]
            parts += [self.earlier.features(known[block]) for block in slices(len(known), BLOCK_ROWS)]
        features = torch.empty(len(distinct), parts[0].shape[1])
        unread_first = torch.from_numpy(is_known.argsort(kind="stable"))
        for part, own in zip(parts, unread_first.split(list(map(len, parts))), strict=True):
            features[own] = part
        return features if len(distinct) == len(self.texts) else features[[distinct[it] for it in self.texts]]


def save_features(features: Tensor, file: Location) -> None:
    save_tensors({"features": features}, file)


def read_texts(worker: Worker, reading: Reading) -> Tensor:
    """Features [items, width], memory-mapped. The workers share out the pieces that are still lacking."""
    group = worker.group
    if not group.first(reading.path.exists()):
        lacking = group.once(lambda: list(reading.lacking()))
        if own := {file: reading.pieces[file] for file in lacking[group.rank :: group.size]}:
            _read_pieces(worker, reading.encoder(), own)
        group.barrier()
        if worker.leads:
            save_features(reading.assembled(), reading.path)
            remove(reading.path.with_suffix(""))
        group.barrier()
    return load_tensors(reading.path)["features"]


def _read_pieces(worker: Worker, encoder: Encoder, pieces: dict[Location, list[str]]) -> None:
    advance, done, total = worker.reporter.stage(READING), 0, sum(map(_cost, pieces.values()))

    def count_read(batch: list[str]) -> None:
        nonlocal done
        done += _cost(batch)
        advance(done / total)

    for file, texts in pieces.items():
        save_features(encoder.encode(texts, count_read), file)


def _cost(texts: list[str]) -> int:
    return sum(len(text) + CHARACTERS_A_TEXT for text in texts)
