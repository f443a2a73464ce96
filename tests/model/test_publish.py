import errno
import itertools
import multiprocessing
import os
import signal
import sys

import pytest

from raysys.errors import InputError
from raysys.model.folder import open_model, read_manifest
from raysys.model.publish import publish
from raysys.platform.locations import file_sizes, write_whole
from tests.processes import ROOT

RELEASED = read_manifest(ROOT / "tests" / "released" / "40172c4" / "model")
FILES = {
    "old": ["catalogue.safetensors", "holdout.json", "extras/table.bin", "users/rows-0-4.bin", "users/rows-4-8.bin"],
    "new": ["catalogue.safetensors", "added.bin", "users/rows-0-8.bin"],
    "newest": ["catalogue.safetensors", "users/rows-0-9.bin"],
}
OWN = dict.fromkeys(["notes.txt", "report/metrics.json", "users/vip.csv"], "mine")
CHANGES = {"open", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def files_of(model):
    return dict.fromkeys(FILES[model], model)


def write(files, folder):
    for name, text in files.items():
        write_whole(folder / name, text.encode())


def read(folder):
    return {name: (folder / name).read_text() for name in file_sizes(folder) if name != "manifest.json"}


def drafted(model, root):
    """The arguments of `publish`."""
    write(files_of(model), root / model)
    return root / model, RELEASED.model_copy(update={"name": model, "files": file_sizes(root / model)}), root / "out"


def publish_until_killed(step, *arguments):
    """SIGKILL comes just before that call to the file system."""
    calls = itertools.count()

    def count(event, _):
        if event in CHANGES and next(calls) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    publish(*arguments)


def refuse_link(*_):
    raise OSError(errno.EPERM, "no hard links here")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_any_moment_leaves_a_whole_model_and_the_users_files(tmp_path, monkeypatch, has_links):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it is slow, and a kill loses nothing without it
    if not has_links:
        monkeypatch.setattr(os, "link", refuse_link)
    survivors = []
    for step in itertools.count():
        root, out = tmp_path / str(step), tmp_path / str(step) / "out"
        publish(*drafted("old", root))
        write(OWN, out)
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=publish_until_killed, args=(step, *drafted("new", root)))
        child.start()
        child.join()

        saved = open_model(out)
        survivors.append(saved.manifest.name)
        found = {name: text for name, text in read(saved.files).items() if not name.startswith(".")}
        assert files_of(saved.manifest.name).items() <= found.items()
        assert set(found.values()) <= {saved.manifest.name, "mine"} or saved.files != out
        assert OWN.items() <= read(out).items()
        assert read(root / "new") == files_of("new"), "--resume needs the draft"

        publish(*drafted("newest", root))
        assert read(out) == files_of("newest") | OWN and open_model(out).files == out
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
    assert [name for name, _ in itertools.groupby(survivors)] == ["old", "new"]


def test_what_only_the_old_model_had_goes_with_it(tmp_path):
    publish(*drafted("old", tmp_path))
    write(OWN, tmp_path / "out")
    with (tmp_path / "out" / "catalogue.safetensors").open() as served:
        publish(*drafted("new", tmp_path))
        assert served.read() == "old"
    assert read(tmp_path / "out") == files_of("new") | OWN
    assert not (tmp_path / "out" / "extras").exists()


@pytest.mark.parametrize("manifest", ["", "[]", '{"files": {"../beside.txt": 4, "report": 0}}'])
def test_a_damaged_model_is_replaced_and_nothing_else_is_lost(tmp_path, manifest):
    stale = dict.fromkeys(["catalogue.safetensors", "holdout.json", "users/rows-0-4.bin"], "old")
    write(stale | OWN | {"manifest.json": manifest, "../beside.txt": "mine"}, tmp_path / "out")
    publish(*drafted("new", tmp_path))
    assert read(tmp_path / "out") == files_of("new") | OWN
    assert (tmp_path / "beside.txt").exists()


def test_an_empty_folder_takes_a_model_and_another_folder_does_not(tmp_path):
    write(OWN, tmp_path / "used" / "out")
    with pytest.raises(InputError, match="not a model folder"):
        publish(*drafted("new", tmp_path / "used"))
    (tmp_path / "out").mkdir()
    publish(*drafted("new", tmp_path))
    assert read(open_model(tmp_path / "out").files) == files_of("new")
