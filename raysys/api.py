"""The Python verbs. They import what they need when called, so that `raysys --help` is instant."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from raysys.config import IMPRESSION_DAYS, ROLLBACK_HOURS, ReadSettings, Settings, load_settings
from raysys.errors import InputError, check_k

if TYPE_CHECKING:
    import pandas as pd

    from raysys.data.tables import Source
    from raysys.inference import Model
    from raysys.store.locations import Location


def messages(quiet: bool = False) -> Console:
    """Standard error, where users' ids and paths are never read as markup."""
    return Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)


def train(
    interactions: Source | Sequence[str | Path],
    items: Source | Sequence[str | Path],
    out: str | Location,
    *,
    users: Source | None = None,
    config: str | Path | Settings | None = None,
    settings: Mapping[str, Any] | None = None,
    text_columns: Sequence[str] | None = None,
    user_embeddings: Source | None = None,
    item_embeddings: Source | None = None,
    resume: bool = False,
    warm_start: str | Location | None = None,
    from_export: str | Location | None = None,
    quiet: bool = False,
) -> Model:
    """Train a model and save it to the folder `out`. Tables are DataFrames, paths, s3:// URLs or lists of paths.

    `config` is a preset or a YAML file, and `settings` overrides it, as in `{"train.workers": 2}`.
    `warm_start` is an earlier model to go on from, whose settings are then the defaults.
    `from_export` is a folder that `export` wrote; its events, items and erasures are added to the tables.
    """
    from raysys.store.folder import absolute, open_model

    previous = None if warm_start is None else open_model(warm_start).verify()
    if previous and config is not None:
        raise InputError("a warm start takes the earlier model's settings; use --set, and drop --config")
    chosen = load_settings(previous.manifest.settings if previous else config, settings)
    if text_columns:
        chosen = chosen.with_values({"data.text_columns": list(text_columns)})
    from raysys.data.exports import Export
    from raysys.data.tables import Several, bare_values
    from raysys.training.job import run_training

    log, catalogue = (it if (paths := bare_values(it)) is None else Several(paths) for it in (interactions, items))
    embeddings = user_embeddings, item_embeddings
    exported = None if from_export is None else Export.open(from_export)
    run_training(log, catalogue, users, exported, absolute(out), chosen, embeddings, resume, previous, messages(quiet))
    from raysys.inference import Model

    return Model(open_model(out))


def load(model: str | Location, read: ReadSettings | None = None) -> Model:
    """Open a model folder. The model answers in this process, without Ray."""
    from raysys.store.folder import open_model

    saved = open_model(model).verify()
    from raysys.inference import Model

    return Model(saved, read)


def distribute(
    model: str | Location, workers: int | None, read: ReadSettings | None = None
) -> AbstractContextManager[Model]:
    """A model for a `with` block, whose users and work are spread over Ray actors. With None, it is just `load`."""
    if workers is None:
        return nullcontext(load(model, read))
    from raysys.distributed import distributed
    from raysys.store.folder import open_model

    return distributed(open_model(model).verify(), workers, read)


def evaluate(
    model: str | Location | None = None,
    interactions: Source | None = None,
    *,
    out: str | Location | None = None,
    k: int | None = None,
    users: Source | None = None,
    history: Source | None = None,
    truth: Source | None = None,
    recommendations: Source | None = None,
    items: Source | None = None,
    split: str | None = None,
    workers: int | None = None,
    read: ReadSettings | None = None,
) -> dict[str, Any]:
    """Score a model, or any system's `recommendations`, and write metrics.json and report.html to `out`.

    With `split` (`time` or `random`), the model's settings are trained anew on that split of `interactions`.
    """
    from raysys.store.locations import locate, remove

    check_k(1 if k is None else k)
    if model is None or recommendations is not None:
        if model is not None or recommendations is None or truth is None or items is None:
            raise InputError("pass either --model, or --recommendations with --truth and --items")
        from raysys.evaluation.external import evaluate_lists
        from raysys.evaluation.report import write_report

        results, per_user = evaluate_lists(recommendations, truth, items, interactions, k or 10, read or ReadSettings())
        if out is not None:
            write_report(results, per_user, locate(out))
        return results
    if split is None:
        with distribute(model, workers, read) as loaded:
            return loaded.evaluate(interactions, k, out, users=users, history=history, truth=truth, items=items)
    loaded = load(model, read)
    if split not in ("time", "random") or interactions is None or items is None or k not in (None, 20):
        raise InputError("--split is time or random, needs --interactions and --items, and scores the top 20")
    if loaded.manifest.imported_backbone:
        raise InputError("--split cannot refit imported embeddings; train with them and --set data.split=time")
    values = {"data.split": split, "data.refit": False, "read": read.model_dump(exclude_defaults=True) if read else {}}
    # Beside the model, since a cluster's workers need storage that they share.
    scratch = loaded.folder.with_name(f".raysys-{uuid.uuid4().hex}")
    try:
        trial = train(interactions, items, scratch / "model", users=users, config=loaded.settings, settings=values)
        return trial.evaluate(None, k, out)
    finally:
        remove(scratch)


def serve(
    model: str | Location,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    shards: int = 1,
    replicas: int = 1,
    database: str | None = None,
    impressions: bool = False,
    impression_days: float = IMPRESSION_DAYS,
    rollback_hours: float = ROLLBACK_HOURS,
) -> AbstractContextManager[str]:
    """Serve a model for the length of a `with` block, which receives the URL. Port 0 picks a free one.

    Items, events and removals are kept in `database`: by default the SQLite file raysys.db beside the model folder.
    """
    from raysys.serving.arguments import Arguments
    from raysys.serving.run import running

    given = {"model": str(model), "shards": shards, "replicas": replicas, "impressions": impressions}
    given |= {"impression_days": impression_days, "rollback_hours": rollback_hours}
    return running(Arguments.checked(given | ({"database": database} if database else {})), host, port)


def export(database: str, out: str | Location) -> dict[str, int]:
    """Write a service's items, events, impressions, removed users and online metrics to a folder; count their rows."""
    from raysys.live.export import export_tables
    from raysys.store.locations import locate

    return export_tables(database, locate(out))


def demo(encoder: str | None = None) -> pd.DataFrame:
    """Train on a generated shop, serve it, and return a new item's audience as fetched over HTTP."""
    from raysys.quickstart import run_demo

    return run_demo(encoder)
