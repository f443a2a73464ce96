"""Tensor files, and tables kept as one file for each range of user rows and read back by any other range."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from raysys.errors import InputError
from raysys.platform.locations import Location, drafted, fetched, file_sizes
from raysys.platform.parquet import load_parquet
from raysys.platform.ranges import slices

Tensors = dict[str, Tensor]

BLOCK_ROWS = 1 << 15


def range_file(folder: Location, rows: range, suffix: str) -> Location:
    return folder / f"rows-{rows.start:012d}-{rows.stop:012d}{suffix}"


def piece_files(folder: Location, count: int, size: int) -> dict[Location, range]:
    """A tensor file for each `size` of `count` rows."""
    pieces = (range(count)[part] for part in slices(count, size))
    return {range_file(folder, rows, ".safetensors"): rows for rows in pieces}


def range_files(folder: Location, suffix: str) -> list[tuple[range, Location]]:
    paths = [folder / name for name in file_sizes(folder) if name.startswith("rows-") and name.endswith(suffix)]
    return [(range(*map(int, path.stem.split("-")[1:])), path) for path in paths]


def save_tensors(tensors: Tensors, path: Location) -> None:
    with drafted(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft)
        draft.chmod(mode)  # safetensors leaves the file readable by its owner alone


def load_tensors(path: Location) -> Tensors:
    """Memory-mapped: a page is read when it is first used, and writing to a tensor leaves the file as it is."""
    with fetched(path) as file:
        return load_file(file)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    """The opposite of `under`."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def in_blocks(function: Callable[[Tensor], Tensor], table: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A function of each row, whose working memory stays that of one block. It reads float32, and ends on the CPU."""
    return torch.cat([function(block.float()).to("cpu", dtype) for block in table.split(BLOCK_ROWS)])


def write_rows(folder: Location, rows: range, tensors: Tensors) -> None:
    save_tensors(tensors, range_file(folder, rows, ".safetensors"))


def read_rows(folder: Location, rows: range, *names: str) -> Tensors:
    """The named tensors' rows, or those of all. Rows that lie in one file stay mapped to it, and are not copied."""
    pieces: dict[str, list[Tensor]] = {}
    for path, _, within in overlaps(folder, rows, ".safetensors"):
        tensors = load_tensors(path)
        for name in names or tensors:
            pieces.setdefault(name, []).append(tensors[name][within])
    return {name: found[0] if len(found) == 1 else torch.cat(found) for name, found in pieces.items()}


def read_table(folder: Location, rows: range) -> pa.Table:
    return pa.concat_tables(load_parquet(path)[within] for path, _, within in overlaps(folder, rows, ".parquet"))


def overlaps(folder: Location, rows: range, suffix: str) -> Iterator[tuple[Location, range, slice]]:
    """Each file that has some of `rows`, with all the rows that it has and the place of the wanted ones."""
    reached = rows.start
    for part, path in range_files(folder, suffix):
        if part.start <= reached < min(part.stop, rows.stop):
            stop = min(part.stop, rows.stop)
            yield path, part, slice(reached - part.start, stop - part.start)
            reached = stop
    if reached != rows.stop:
        raise InputError(f"{folder}: a {suffix} file is missing, the one with row {reached}")


def spans(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry in `rows` of a ragged array: its row's position in `rows`, and its own place. Row -1 is empty."""
    lengths = np.where(rows >= 0, offsets[rows + 1] - offsets[rows], 0)
    owner = np.repeat(np.arange(len(rows)), lengths)
    return owner, np.arange(len(owner)) + (offsets[rows] - lengths.cumsum() + lengths)[owner]
