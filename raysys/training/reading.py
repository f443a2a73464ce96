"""Reading every item's text with an encoder. The workers share out pieces, and a resumed run keeps those it has."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raysys.encoders.encoder import Encoder
from raysys.platform.locations import Location, remove
from raysys.platform.ranges import share, slices
from raysys.platform.rows import load_tensors, range_file, save_tensors
from raysys.training.warm import Known
from raysys.training.worker import Worker

PIECE = 1 << 15  # texts, at most
CHARACTERS_A_TEXT = 10  # what a text costs beyond its own, for the progress bar


def read_texts(
    worker: Worker, path: Location, encoder: Callable[[], Encoder], known: Callable[[], Known] | None = None
) -> Tensor:
    """Features [items, width], memory-mapped. Unless `path` has them, each text that is not `known` is read once."""
    if not worker.group.first(path.exists()):
        texts, earlier, folder = worker.plan.items.texts, known() if known else None, path.with_suffix("")
        unread = [text for text in dict.fromkeys(texts) if not earlier or text not in earlier.rows]
        pieces = _read_pieces(worker, encoder(), unread, folder) if unread else []
        worker.group.barrier()
        if worker.leads:
            save_tensors({"features": _assembled(texts, unread, pieces, earlier)}, path)
            remove(folder)
        worker.group.barrier()
    return load_tensors(path)["features"]


def _read_pieces(worker: Worker, encoder: Encoder, texts: list[str], folder: Location) -> list[Location]:
    """Their files, in order. Each worker writes as many as any other."""
    rounds = -(-len(texts) // (PIECE * worker.group.size))
    count = rounds * worker.group.size
    pieces = [rows for number in range(count) if (rows := share(len(texts), number, count))]
    files = [range_file(folder, rows, ".safetensors") for rows in pieces]
    own = list(zip(pieces, files, strict=True))[worker.group.rank :: worker.group.size]
    lacking = {file: texts[rows.start : rows.stop] for rows, file in own if not file.exists()}
    advance, done, total = worker.reporter.stage("Reading item text"), 0, sum(map(_cost, lacking.values()))

    def count_read(batch: list[str]) -> None:
        nonlocal done
        done += _cost(batch)
        advance(done / total)

    for file, some in lacking.items():
        save_tensors({"features": encoder.encode(some, count_read)}, file)
    return files


def _cost(texts: list[str]) -> int:
    return sum(len(text) + CHARACTERS_A_TEXT for text in texts)


def _assembled(texts: list[str], unread: list[str], pieces: list[Location], earlier: Known | None) -> Tensor:
    parts = [load_tensors(file)["features"] for file in pieces]
    order = list(unread)
    if earlier:
        kept = [text for text in dict.fromkeys(texts) if text in earlier.rows]
        rows = np.array([earlier.rows[text] for text in kept], int)
        parts += [earlier.features(rows[block]) for block in slices(len(rows), PIECE)]
        order += kept
    place_of = {text: place for place, text in enumerate(order)}
    return torch.cat(parts)[torch.tensor([place_of[text] for text in texts])]
