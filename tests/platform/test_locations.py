"""Storage that is not a local disk: a prefix of a bucket, and NFS."""

import errno
import mmap
import os
import pickle
import uuid
from pathlib import Path

import psutil
import pytest

from raysys.errors import InputError
from raysys.platform.locations import fetched, file_sizes, locate, move, remove, write_whole
from raysys.platform.process import environment
from raysys.training.workspace import check_identity, work_folder
from tests.platform.limited import limited_store


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with limited_store("shop", "team/", tmp_path_factory.mktemp("home")) as variables, environment(variables):
        yield


def test_a_role_limited_to_a_prefix_can_do_everything_there(team):
    folder = pickle.loads(pickle.dumps(locate("s3://shop/team/log")))  # as a worker receives it
    assert not folder.exists() and not (folder / "a.csv").is_file() and file_sizes(folder) == {}
    write_whole(folder / "draft", b"rows")
    move(folder / "draft", folder / "a.csv")
    assert folder.is_dir() and locate("s3://shop/team").is_dir() and not (folder / "a").exists()
    assert file_sizes(folder) == {"a.csv": 4}
    assert folder.fs.glob(locate("s3://shop/team/log/*.csv").path) == ["shop/team/log/a.csv"]
    with fetched(folder / "a.csv") as file:
        assert file.read_bytes() == b"rows"
    remove(folder)
    assert not folder.exists()


def test_a_file_that_appears_while_it_is_asked_after_exists(team, monkeypatch):
    path = locate("s3://shop/team/late.json")
    first_key = type(path.fs)._first_key

    async def after_a_write(fs, bucket, prefix):
        await fs._pipe_file(path.path, b"{}")
        return await first_key(fs, bucket, prefix)

    monkeypatch.setattr(type(path.fs), "_first_key", after_a_write)
    assert path.is_file()


@pytest.mark.parametrize(("url", "cause"), [("s3://shop/others/a", "Denied"), ("s3://absent/team/a", "does not exist")])
def test_a_place_that_cannot_be_reached_is_refused_with_the_cause(team, url, cause):
    with pytest.raises(InputError, match=f"{url}: .*{cause}"):
        locate(url)


@pytest.fixture
def nfs(tmp_path, monkeypatch):
    """A folder where, as on NFS, deleting a file that is open only renames it, and the new name cannot be deleted."""
    unlink = os.unlink

    def unlink_or_rename(name, *, dir_fd=None):
        path = Path(os.readlink(f"/proc/self/fd/{dir_fd}"), name) if dir_fd else Path(name)
        if str(path) not in {file.path for file in psutil.Process().open_files()}:
            unlink(path)
        elif path.name.startswith(".nfs"):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY), str(path))
        else:
            path.rename(path.with_name(f".nfs{uuid.uuid4().hex[:24]}"))

    if not Path("/proc/self/fd").exists():
        pytest.skip("needs Linux")
    monkeypatch.setattr(os, "unlink", unlink_or_rename)
    return tmp_path


def test_on_nfs_a_run_ends_well_and_the_next_can_start(nfs):
    for _ in range(2):
        with work_folder(nfs / "model", resume=False) as work:
            check_identity(work, {})
            write_whole(work / "pairs" / "part", b"rows")
        assert file_sizes(nfs) == {}


def test_on_nfs_a_checkpoint_that_is_still_mapped_can_be_removed(nfs):
    write_whole(nfs / "epoch-1" / "users" / "rows", b"rows")
    with (nfs / "epoch-1" / "users" / "rows").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ):
        remove(nfs / "epoch-1")
        assert file_sizes(nfs) == {}


def test_other_failures_to_remove_a_folder_are_raised(tmp_path, monkeypatch):
    def refuse(name, *, dir_fd=None):
        raise PermissionError(errno.EACCES, "refused")

    write_whole(tmp_path / "epoch-1" / "rows", b"rows")
    monkeypatch.setattr(os, "unlink", refuse)
    with pytest.raises(PermissionError):
        remove(tmp_path / "epoch-1")


def test_a_work_folder_is_for_one_run_and_is_never_the_users(tmp_path):
    with work_folder(tmp_path / "model", resume=False) as work:
        check_identity(work, {})
        with pytest.raises(InputError, match="another run"), work_folder(tmp_path / "model", resume=False):
            pass
        assert (work / "run.json").exists()
    assert not work.exists()
    write_whole(work / "notes.txt", b"mine")
    with pytest.raises(InputError, match="in the way"), work_folder(tmp_path / "model", resume=False):
        pass
