"""Tables kept as one file for each range of user rows, and read back by any other range."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from raysys.errors import InputError

Tensors = dict[str, Tensor]


def part_path(folder: Path, rows: range, suffix: str) -> Path:
    return folder / f"rows-{rows.start:012d}-{rows.stop:012d}{suffix}"


def parts_of(folder: Path, suffix: str) -> list[tuple[range, Path]]:
    return [(range(*map(int, path.stem.split("-")[1:])), path) for path in sorted(folder.glob(f"rows-*{suffix}"))]


def save_tensors(tensors: Tensors, path: Path) -> None:
    """Write a safetensors file that appears whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.touch()
    mode = draft.stat().st_mode
    save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, draft)
    draft.chmod(mode)  # safetensors leaves the file readable by its owner alone
    draft.replace(path)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def write_rows(folder: Path, rows: range, tensors: Tensors) -> None:
    save_tensors(tensors, part_path(folder, rows, ".safetensors"))


def read_rows(folder: Path, rows: range, *names: str) -> Tensors:
    """The named tensors' rows. Rows that lie in one file stay mapped to it, and are not copied."""
    pieces: dict[str, list[Tensor]] = {name: [] for name in names}
    for path, within in _overlaps(folder, rows, ".safetensors"):
        with safe_open(path, "pt") as file:
            for name in names:
                pieces[name].append(file.get_tensor(name)[within])
    return {name: found[0] if len(found) == 1 else torch.cat(found) for name, found in pieces.items()}


def read_table(folder: Path, rows: range, columns: list[str] | None = None) -> pa.Table:
    found = _overlaps(folder, rows, ".parquet")
    return pa.concat_tables(pq.read_table(path, columns=columns)[within] for path, within in found)


def _overlaps(folder: Path, rows: range, suffix: str) -> Iterator[tuple[Path, slice]]:
    reached = rows.start
    for part, path in parts_of(folder, suffix):
        if part.start <= reached < min(part.stop, rows.stop):
            stop = min(part.stop, rows.stop)
            yield path, slice(reached - part.start, stop - part.start)
            reached = stop
    if reached != rows.stop:
        raise InputError(f"{folder}: a {suffix} file is missing, the one with row {reached}")
