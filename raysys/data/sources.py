"""Which files a path, folder or glob stands for, and what their folders' names say of their rows."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from raysys.data import delta, formats
from raysys.data.columns import listed
from raysys.errors import InputError
from raysys.platform.locations import Location, file_sizes, locate

# What writers and desktops leave beside tables. As in Spark, a folder such as `_day=1` is no such thing.
HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=)|~\$)")
NO_TABLE = re.compile(
    r"(?i)(^|/)((readme|licen[cs]e)(\.\w+)?|manifest|thumbs\.db|desktop\.ini)$|(\.(md|crc|pdf)|_\$folder\$)$"
)
OTHER_VERSIONED = {"Hudi": re.compile(r"(^|/)\.hoodie/"), "Iceberg": re.compile(r"(^|/)metadata/.*\.metadata\.json$")}


class File(NamedTuple):
    path: Location  # absolute
    folders: Mapping[str, str | None] = {}  # the columns that folders such as `split=train` give its rows
    above: Sequence[str] = ()  # those of them that lie above what was named, and so may be no part of the table
    is_part: bool = False  # it was not named by itself, so it may be empty

    def size(self) -> int:
        return sum(file_sizes(self.path).values()) if self.path.is_dir() else self.path.stat().st_size


def files_of(place: str | Location) -> list[File]:
    path = locate(place).absolute()
    if delta.is_table(path):
        return _delta_files(path)
    if path.is_dir():
        root, names = path, _tables_among(list(_names_below(path)), place)
    elif path.is_file():
        return [_file(path.parent, path.name)._replace(is_part=False)]
    else:
        root = next((folder for folder in path.parents if folder.is_dir()), path.parent)
        names = _matches(root, str(path).removeprefix(str(root)).lstrip("/"), place)
    if not names:
        raise InputError(f"{place}: no such file, and no table files under that name")
    _refuse_parts_of_delta(root, names, place)
    return [_file(root, name) for name in names]


def _delta_files(folder: Location) -> list[File]:
    current = delta.current_files(folder)
    if current is None:
        return [File(folder)]
    return [File(folder / name, values, is_part=True) for name, values in current]


def _names_below(folder: Location) -> Iterator[str]:
    for name in file_sizes(folder):
        if isinstance(folder, Path) and (folder / name).is_dir():  # a link
            yield from (f"{name}/{inner}" for inner in _names_below((folder / name).resolve()))
        elif name and not name.endswith("/"):  # an object store's marker of a folder
            yield name


def _matches(root: Location, pattern: str, place: str | Location) -> list[str]:
    """A folder that the pattern matches stands for its tables, and so does a bare `*`."""
    if isinstance(root, Path):
        found = glob.glob(pattern, root_dir=root, recursive=True)
    else:
        prefix = f"{root.path.rstrip('/')}/"
        keys = root.fs.glob(glob.escape(prefix) + pattern)
        found = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]  # `**` matches the root too
    chosen, unchosen = [], []
    for name in (name.rstrip("/") for name in found):
        if (root / name).is_dir():
            unchosen += [f"{name}/{inner}" for inner in _names_below(root / name)]
        elif isinstance(root, Path) and not (root / name).is_file():
            raise InputError(f"{root / name}: a pipe or a broken link is no table file")
        elif not PurePosixPath(pattern).name.strip("*"):
            unchosen.append(name)
        elif HIDDEN.search(pattern) or not HIDDEN.search(name):
            chosen.append(name)
    return sorted({*chosen, *_tables_among(unchosen, place)})


def _tables_among(names: list[str], place: str | Location) -> list[str]:
    """Nothing that could hold rows is passed over."""
    for kind, sign in OTHER_VERSIONED.items():
        if any(map(sign.search, names)):
            raise InputError(f"{place}: {kind} tables also hold superseded rows; export the current ones as Parquet")
    names = [name for name in names if not HIDDEN.search(name) and not NO_TABLE.search(name)]
    if unknown := [name for name in names if formats.format_of(Path(name)) not in {"", *formats.KNOWN}]:
        raise InputError(
            f"{place}: no table format is known for {listed(unknown)}; move such files away, "
            "or name the tables with a glob such as '*.parquet'"
        )
    return names


def _refuse_parts_of_delta(root: Location, names: list[str], place: str | Location) -> None:
    """Only a Delta table's log knows which of its files are current."""
    folders = {(root / name).parent for name in names if formats.format_of(Path(name)) in formats.PARQUET}
    tops = {next(it for it in (folder, *folder.parents) if "=" not in it.name) for folder in folders}
    for top in tops | {top.parent for top in tops}:  # its files may lie in folders with random names
        with suppress(PermissionError):
            if delta.is_table(top):
                raise InputError(f"{place}: it takes in files of the Delta table {top}; name that folder by itself")


def _file(root: Location, name: str) -> File:
    below = [folder for folder in PurePosixPath(name).parts[:-1] if "=" in folder]
    above = list(takewhile(lambda folder: "=" in folder, reversed(root.parts)))
    own, inherited = _partition_values(below), _partition_values(above)
    return File(root / name, inherited | own, [key for key in inherited if key not in own], is_part=True)


def _partition_values(folders: list[str]) -> dict[str, str | None]:
    """As text, so that `007` stays as it is."""
    if not folders:
        return {}
    import pyarrow.dataset as ds

    keys = [unquote(folder.partition("=")[0]) for folder in folders]
    partitioning = ds.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    values = ds.get_partition_keys(partitioning.parse(f"/{'/'.join(folders)}/"))
    return {key: values.get(key) for key in keys}
