"""Paths that are local or on S3-compatible storage."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from raysys.errors import InputError, first_line

Location = Path | UPath  # not a `type` statement, which `isinstance` would refuse

# NFS and FUSE keep a deleted file under such a name until every process has closed and unmapped it.
LINGERING = re.compile(r"(^|/)\.(nfs|fuse_hidden)[0-9a-f]+$")


def locate(place: str | Location) -> Location:
    """A local path, or an s3:// URL that these credentials may list."""
    if not isinstance(place, str):
        return place.expanduser() if isinstance(place, Path) else place
    scheme, is_url, rest = place.partition("://")
    if not is_url or scheme == "file":
        return Path(rest or place).expanduser()
    if scheme != "s3":
        raise InputError(f"{place}: only local paths and s3:// URLs can be used")
    from raysys.platform.s3 import Url

    # Other processes write to the same folders, so a remembered listing would soon be wrong.
    url = Url(place.rstrip("/"), use_listings_cache=False)
    try:
        url.fs.check_access(url.path)
    except Exception as error:
        raise InputError(f"{place}: cannot open the bucket: {type(error).__name__}: {first_line(error)}") from None
    return url


def absolute(place: str | Location) -> Location:
    found = locate(place)
    return found.resolve() if isinstance(found, Path) else found


@contextmanager
def fetched(path: Location) -> Iterator[Path]:
    """The file on this machine. What is memory-mapped inside the block stays valid after it."""
    if isinstance(path, Path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="raysys-") as scratch:
        path.fs.get_file(path.path, f"{scratch}/{path.name}")
        yield Path(scratch, path.name)


@contextmanager
def drafted(path: Location) -> Iterator[Path]:
    """A local file to write, which then appears at `path` whole or not at all."""
    if not isinstance(path, Path):
        with tempfile.TemporaryDirectory(prefix="raysys-") as scratch:
            yield Path(scratch, path.name)
            path.fs.put_file(f"{scratch}/{path.name}", path.path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Location, content: bytes) -> None:
    with drafted(path) as draft:
        draft.write_bytes(content)


def copy(source: Location, target: Location) -> None:
    with fetched(source) as file, drafted(target) as draft:
        shutil.copyfile(file, draft)


def duplicate(source: Location, target: Location) -> None:
    """A copy within one store, without moving the bytes through this machine where that can be avoided."""
    if not isinstance(source, Path):
        source.fs.cp_file(source.path, str(target))
        return
    Path(str(target)).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, str(target))
    except OSError:
        shutil.copyfile(source, str(target))


def move(source: Location, target: Location) -> None:
    if isinstance(source, Path):
        source.rename(str(target))
    else:
        source.fs.mv(source.path, str(target))


def remove(path: Location) -> None:
    """A file or a whole folder, if it is there. On NFS, the folders of files that are still open stay, empty."""
    if not path.exists():
        return
    if not isinstance(path, Path):
        path.fs.rm(path.path, recursive=True)
    elif path.is_dir():
        shutil.rmtree(path, onerror=_raise_unless_lingering)
    else:
        path.unlink()


def _raise_unless_lingering(_: object, path: str, failure: tuple[type, BaseException, object]) -> None:
    error = failure[1]
    holds_only_lingering = getattr(error, "errno", None) == errno.ENOTEMPTY and not file_sizes(Path(path))
    if not (holds_only_lingering or LINGERING.search(str(path))):
        raise error


def file_sizes(folder: Location) -> dict[str, int]:
    """The bytes of every file below `folder`, by relative name."""
    url = UPath(folder) if isinstance(folder, Path) else folder
    found = url.fs.find(url.path, detail=True)
    names = sorted(name for name in found if not LINGERING.search(name))
    return {name.removeprefix(f"{url.path}/"): found[name]["size"] for name in names}
