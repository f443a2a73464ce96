"""The driver of a training run: quick checks, Ray Data, Ray Train, then the model folder."""

import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock, Timeout
from rich.console import Console

from raysys.backbone.imported import Imported, open_imported
from raysys.config import EncoderSettings, RerankSettings, Settings
from raysys.data.holdout import Holdout
from raysys.data.interactions import interactions_table, parse
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.profiles import choose_profile_columns, stream_profiles, users_table
from raysys.data.tables import Source, Table
from raysys.errors import InputError
from raysys.model.hub import fetch
from raysys.runtime import ray_session
from raysys.store.folder import MANIFEST, Manifest, Outcome, check_destination, file_sizes, publish
from raysys.training.plan import MODEL, OUTCOME, Fit, Plan
from raysys.training.progress import show_progress
from raysys.training.summary import data_summary, run_summary

IDENTITY = "run.json"
# Settings that change how the work is divided, and not what is learned.
MAY_CHANGE_ON_RESUME = {"train": {"workers", "device", "zero_stage"}}


class Inputs(NamedTuple):
    log: Table
    items: ItemTexts
    imported: Imported | None
    profiles: Table | None
    profiles_digest: int


def run_training(
    interactions: Source,
    items: Source,
    users: Source | None,
    out: Path,
    settings: Settings,
    embeddings: tuple[Source | None, Source | None],
    resume: bool,
    console: Console,
) -> Manifest:
    started, out = time.monotonic(), out.expanduser().resolve()
    check_destination(out)
    log = interactions_table(interactions, settings.read)
    parse(log.first(), settings)
    texts, columns = read_catalogue(items_table(items, settings.read), settings.data.text_columns)
    imported = open_imported(*embeddings, settings.read)
    if imported and settings.cold.update == "retrain":
        raise InputError("cold.update=retrain would replace the imported embeddings; use cold.update=fold-in")
    profiles = None if users is None else users_table(users, settings.read)
    profile_columns = profiles and choose_profile_columns(profiles, settings.data.profile_columns)
    settings = _pinned(settings).with_values({"data.text_columns": columns, "data.profile_columns": profile_columns})
    digest = sum(
        int(pd.util.hash_pandas_object(batch).sum())
        for batch in (stream_profiles(profiles, profile_columns or []) if profiles else [])
    )
    with _work_folder(out, resume) as work:
        with ray_session():
            manifest = _train(Inputs(log, texts, imported, profiles, digest), settings, work, console)
        (work / MODEL / MANIFEST).write_text(manifest.model_dump_json(indent=1))
        publish(work / MODEL, out)
    console.print(run_summary(manifest, out, time.monotonic() - started))
    return manifest


def _pinned(settings: Settings) -> Settings:
    """Fetch the pretrained models, and record their commits."""
    wanted: dict[str, EncoderSettings | RerankSettings] = {
        "encoder": settings.encoder,
        "profiles": settings.profile_encoder,
    }
    if settings.rerank.enabled:
        wanted["rerank"] = settings.rerank
    found = {section: fetch(it.model, it.revision) for section, it in wanted.items()}
    return settings.with_values({section: {"model": it.name, "revision": it.revision} for section, it in found.items()})


@contextmanager
def _work_folder(out: Path, resume: bool) -> Iterator[Path]:
    """Beside the model, so that the result can be renamed into place. It outlives a run only if that can resume."""
    work = out.with_name(f"{out.name}.partial")
    if resume and not (work / IDENTITY).exists():
        raise InputError(f"nothing to resume: {work} holds no interrupted run")
    if work.exists() and not (work / "lock").exists():
        raise InputError(f"{work}: it is in the way of this run's work folder; move it or choose another --out")
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            for path in work.iterdir():
                if path.name != "lock" and (not resume or path.name in ("pairs", "ray")):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            try:
                yield work
                (work / IDENTITY).unlink()
            finally:
                if not (work / IDENTITY).exists():
                    shutil.rmtree(work)
    except Timeout:
        raise InputError(f"another run is training {out}") from None


def _train(inputs: Inputs, settings: Settings, work: Path, console: Console) -> Manifest:
    from raysys.data.prepare import item_samples, plan_holdout, prepare, quietly
    from raysys.training.cluster import choose_workers, run_on_workers

    table, items, imported, profiles, digest = inputs
    workers = choose_workers(settings.train)
    with quietly():
        log = prepare(table, items, settings, work / "pairs")
        holdout = plan_holdout(log, items, settings)
        console.print(data_summary(log, items, settings, holdout))
        if log.users < workers.size:
            raise InputError(f"{log.users} users are too few for {workers.size} workers")
        holdouts = {"validated": holdout}
        if holdout.kind != "given" and settings.data.refit:
            holdouts["final"] = Holdout("given")
        samples = {name: item_samples(log, items, rule) for name, rule in holdouts.items()}
    settings = settings.with_values({"data.min_rating": log.min_rating})
    _check_identity(work, f"{log.fingerprint} {digest}", settings, imported)

    fits = [Fit(name, rule, samples[name].count()) for name, rule in holdouts.items()]
    plan = Plan(settings, work, log.folder, log.users, items, imported, profiles, fits, workers.device, workers.threads)
    with show_progress(work, console):
        run_on_workers(partial(_work, plan), workers, samples, work / "ray")
    return Manifest(
        name=uuid.uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=settings,
        fingerprint=log.fingerprint,
        users=log.users,
        items=len(items.ids),
        counts=log.counts,
        imported_backbone=imported is not None,
        outcome=Outcome.model_validate_json((work / OUTCOME).read_bytes()),
        files={name: size for name, size in file_sizes(work / MODEL).items() if name != MANIFEST},
    )


def _work(plan: Plan) -> None:
    # Imported on the workers only: transformers and DeepSpeed take seconds that the driver need not spend.
    from raysys.training.worker import work

    work(plan)


def _check_identity(work: Path, fingerprint: str, settings: Settings, imported: Imported | None) -> None:
    """Checkpoints are of use only to a run with the same data and settings."""
    identity = {
        "data": fingerprint,
        "imported embeddings": imported.width if imported else None,
        **settings.model_dump(mode="json", exclude=MAY_CHANGE_ON_RESUME),
    }
    if (work / IDENTITY).exists():
        before = json.loads((work / IDENTITY).read_bytes())
        if changed := [name for name in identity if identity[name] != before.get(name)]:
            raise InputError(f"cannot resume: the interrupted run differs in {', '.join(changed)}; drop --resume")
    (work / IDENTITY).write_text(json.dumps(identity))
