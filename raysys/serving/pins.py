"""Hard links to a served model's files. Training may then replace its folder, and a replica can still start."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from raysys.errors import InputError
from raysys.live.state import ModelRef
from raysys.store.folder import MANIFEST, Saved, open_model


def reference(saved: Saved) -> ModelRef:
    return ModelRef(saved.manifest.name, str(saved.files))


def _pin_of(model: ModelRef, service: str) -> Path:
    return Path(model.source).with_name(f".raysys-{service}-{model.name}")


def _at_source(model: ModelRef) -> Saved:
    if (saved := open_model(model.source)).manifest.name != model.name:
        raise InputError(f"{model.source} no longer holds the model {model.name}")
    return saved


def open_served(model: ModelRef, service: str) -> Saved:
    return open_model(pinned) if (pinned := _pin_of(model, service)).is_dir() else _at_source(model)


def pin(model: ModelRef, service: str) -> None:
    """A model that cannot be linked, as on a read-only mount or an object store, is served from where it lies."""
    pinned = _pin_of(model, service)
    if "://" in model.source or pinned.exists():
        return
    with suppress(OSError, InputError), tempfile.TemporaryDirectory(dir=pinned.parent, prefix=".raysys-") as scratch:
        for name in (*_at_source(model).manifest.files, MANIFEST):
            Path(scratch, "model", name).parent.mkdir(parents=True, exist_ok=True)
            os.link(Path(model.source, name), Path(scratch, "model", name))
        Path(scratch, "model").rename(pinned)


def unpin(model: ModelRef, service: str, *, only_if_spare: bool = False) -> None:
    with suppress(InputError):
        if only_if_spare:
            _at_source(model)
        shutil.rmtree(_pin_of(model, service), ignore_errors=True)
