"""The service's own copies of its models. Their folders may then be trained over, overwritten or deleted."""

import shutil
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from raysys.errors import InputError
from raysys.live.state import ModelRef
from raysys.model.folder import MANIFEST, ModelFolder, open_model


def reference(saved: ModelFolder) -> ModelRef:
    return ModelRef(saved.manifest.name, str(saved.files))


def copy_of(model: ModelRef, service: str) -> Path:
    return Path(model.source).with_name(f"raysys-copy-{service}-{model.name}")


def _hidden_links_of(model: ModelRef, service: str) -> Path:
    """Where a service on database revision 0001 kept it, which may be the only place that still has it."""
    return Path(model.source).with_name(f".raysys-{service}-{model.name}")


def _at_source(model: ModelRef) -> ModelFolder:
    if (saved := open_model(model.source)).manifest.name != model.name:
        raise InputError(f"{model.source} no longer holds the model {model.name}")
    return saved


def open_served(model: ModelRef, service: str) -> ModelFolder:
    return open_model(copy) if (copy := copy_of(model, service)).is_dir() else _at_source(model)


def keep(model: ModelRef, service: str) -> ModelFolder:
    """The model as it will be served, with its checksums verified.

    One that cannot be copied, as on a read-only mount or an object store, is served from where it lies.
    """
    copy, links = copy_of(model, service), _hidden_links_of(model, service)
    with suppress(InputError):
        return open_model(copy).verify()
    shutil.rmtree(copy, ignore_errors=True)
    original = open_model(links) if links.is_dir() else _at_source(model)
    if isinstance(original.files, Path):
        with suppress(OSError):
            _copy(original, copy)
            shutil.rmtree(links, ignore_errors=True)
    try:
        return open_served(model, service).verify()
    except InputError as error:
        shutil.rmtree(copy, ignore_errors=True)
        raise InputError(str(error).replace(str(copy), model.source)) from None


def _copy(saved: ModelFolder, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f"{target.name}.") as scratch:
        draft = Path(scratch, "model")
        for name in (*saved.manifest.files, MANIFEST):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(saved.files / name), draft / name)
        shutil.copymode(str(saved.files), draft)
        draft.rename(target)


def discard(model: ModelRef, service: str) -> None:
    for folder in (copy_of(model, service), _hidden_links_of(model, service)):
        shutil.rmtree(folder, ignore_errors=True)


def discard_if_spare(model: ModelRef, service: str) -> None:
    """Only if its own folder still holds it, undamaged."""
    with suppress(InputError):
        if copy_of(model, service).is_dir():
            _at_source(model).verify()
            discard(model, service)


def sweep(beside: Iterable[ModelRef], kept: Collection[ModelRef], service: str) -> None:
    """Delete this service's other copies, and half-made ones, which a crash may have left."""
    wanted = {place(model, service) for model in kept for place in (copy_of, _hidden_links_of)}
    for folder in {Path(model.source).parent for model in beside if "://" not in model.source}:
        for found in {*folder.glob(f"raysys-copy-{service}-*"), *folder.glob(f".raysys-{service}-*")} - wanted:
            shutil.rmtree(found, ignore_errors=True)
