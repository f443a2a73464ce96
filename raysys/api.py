"""The Python verbs. They import what they need when called, so that `raysys --help` is instant."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from raysys.config import ReadSettings, Settings, load_settings
from raysys.errors import InputError, check_k

if TYPE_CHECKING:
    import pandas as pd

    from raysys.data.tables import Source
    from raysys.inference import Model


def messages(quiet: bool = False) -> Console:
    """Standard error, where users' ids and paths are never read as markup."""
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def train(
    interactions: Source,
    items: Source,
    out: str | Path,
    *,
    users: Source | None = None,
    config: str | Path | Settings | None = None,
    settings: Mapping[str, Any] | None = None,
    text_columns: Sequence[str] | None = None,
    user_embeddings: Source | None = None,
    item_embeddings: Source | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Model:
    """Train a model and save it to the folder `out`. Tables are DataFrames or paths.

    `config` is a preset or a YAML file, and `settings` overrides it, as in `{"train.workers": 2}`.
    """
    chosen = load_settings(config, settings)
    if text_columns:
        chosen = chosen.with_values({"data.text_columns": list(text_columns)})
    from raysys.training.job import run_training

    run_training(
        interactions, items, users, Path(out), chosen, (user_embeddings, item_embeddings), resume, messages(quiet)
    )
    return load(out)


def load(model: str | Path, read: ReadSettings | None = None) -> Model:
    """Open a model folder. The model answers in this process, without Ray."""
    from raysys.store.folder import read_manifest

    read_manifest(Path(model).expanduser())
    from raysys.inference import Model

    return Model(model, read)


def evaluate(
    model: str | Path | None = None,
    interactions: Source | None = None,
    *,
    out: str | Path | None = None,
    k: int | None = None,
    users: Source | None = None,
    history: Source | None = None,
    truth: Source | None = None,
    recommendations: Source | None = None,
    items: Source | None = None,
    split: str | None = None,
    read: ReadSettings | None = None,
) -> dict[str, Any]:
    """Score a model, or any system's `recommendations`, and write metrics.json and report.html to `out`.

    With `split` (`time` or `random`), the model's settings are trained anew on that split of `interactions`.
    """
    check_k(1 if k is None else k)
    if model is None or recommendations is not None:
        if model is not None or recommendations is None or truth is None or items is None:
            raise InputError("pass either --model, or --recommendations with --truth and --items")
        from raysys.evaluation.external import evaluate_lists
        from raysys.evaluation.report import write_report

        results, per_user = evaluate_lists(recommendations, truth, items, interactions, k or 10, read or ReadSettings())
        if out is not None:
            write_report(results, per_user, Path(out))
        return results
    loaded = load(model, read)
    if split is None:
        return loaded.evaluate(interactions, k, out, users=users, history=history, truth=truth)
    if split not in ("time", "random") or interactions is None or items is None or k not in (None, 20):
        raise InputError("--split is time or random, needs --interactions and --items, and scores the top 20")
    if loaded.manifest.imported_backbone:
        raise InputError("--split cannot refit imported embeddings; train with them and --set data.split=time")
    values = {"data.split": split, "data.refit": False, "read": read.model_dump(exclude_defaults=True) if read else {}}
    # Beside the model, since a cluster's workers need storage that they share.
    with tempfile.TemporaryDirectory(dir=loaded.folder.parent, prefix=".raysys-") as scratch:
        trial = train(interactions, items, Path(scratch, "model"), users=users, config=loaded.settings, settings=values)
        return trial.evaluate(None, k, out)


def serve(model: str | Path, *, port: int = 8000, shards: int = 1) -> AbstractContextManager[str]:
    """Serve a model on loopback for the length of a `with` block, which receives the URL. Port 0 picks a free one."""
    from raysys.serving.run import running

    return running(Path(model), port, shards)


def demo(encoder: str | None = None) -> pd.DataFrame:
    """Train on a generated shop, serve it, and return a new item's audience as fetched over HTTP."""
    from raysys.quickstart import run_demo

    return run_demo(encoder)
