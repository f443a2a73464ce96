"""The driver of a training run: quick checks, Ray Data, Ray Train, then the model folder."""

import time
import uuid
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from rich.console import Console

from raysys.backbone.imported import Imported, open_imported
from raysys.config import EncoderSettings, RerankSettings, Settings
from raysys.data.actions import type_weights
from raysys.data.exports import Export, erased_users
from raysys.data.holdout import Holdout
from raysys.data.interactions import interactions_table, parse
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.patch import ItemPatch
from raysys.data.profiles import choose_profile_columns, stream_profiles, users_table
from raysys.data.tables import Source, Table
from raysys.errors import InputError
from raysys.model.hub import fetch
from raysys.runtime import importing, ray_session
from raysys.store.events import move_events
from raysys.store.folder import EVENTS, FACTS, HOLDOUT, Manifest, Outcome, Saved, checksums_of
from raysys.store.items import save_facts
from raysys.store.locations import Location, file_sizes
from raysys.store.publish import check_destination, publish
from raysys.training.summary import data_summary, run_summary
from raysys.training.workspace import PAIRS, check_identity, work_folder

if TYPE_CHECKING:
    from raysys.training.plan import Plan

# Settings that change how the work is divided, and not what is learned.
MAY_CHANGE_ON_RESUME = {
    "train": {"workers", "cpus", "device", "zero_stage", "offload", "gradient_checkpointing", "retries"}
}
KEPT_BY_WARM_START = ("encoder", "head", "vocabulary", "backbone", "cold", "profiles", "rerank")


class Inputs(NamedTuple):
    logs: list[Table]
    items: list[ItemPatch]
    erased_users: set[str]
    imported: Imported | None
    profiles: Table | None
    profiles_digest: int
    previous: Saved | None


def run_training(
    interactions: Source,
    items: Source,
    users: Source | None,
    export: Export | None,
    out: Location,
    settings: Settings,
    embeddings: tuple[Source | None, Source | None],
    resume: bool,
    previous: Saved | None,
    console: Console,
) -> Manifest:
    started = time.monotonic()
    check_destination(out)
    log = interactions_table(interactions, settings.read)
    exports = [*filter(None, [export]), *Export.behind(log)]
    settings = _with_exported_types(settings, exports)
    for opening in log.openings():
        parse(opening, settings)
    logs, catalogues = [log], [items_table(items, settings.read)]
    if export:
        logs += [] if export in exports[1:] else [export.events]
        catalogues.append(export.items)
    catalogue, columns = read_catalogue(catalogues, settings.data.text_columns)
    imported = open_imported(*embeddings, settings.read)
    if imported and settings.cold.update == "retrain":
        raise InputError("cold.update=retrain would replace the imported embeddings; use cold.update=fold-in")
    if previous:
        _check_warm_start(previous.manifest, settings, imported)
    profiles = None if users is None else users_table(users, settings.read)
    profile_columns = profiles and choose_profile_columns(profiles, settings.data.profile_columns)
    settings = _pinned(settings).with_values({"data.text_columns": columns, "data.profile_columns": profile_columns})
    digest = sum(
        int(pd.util.hash_pandas_object(batch).sum())
        for batch in (stream_profiles(profiles, profile_columns or []) if profiles else [])
    )
    with work_folder(out, resume) as work:
        with ray_session():
            inputs = Inputs(logs, catalogue, erased_users(exports), imported, profiles, digest, previous)
            manifest, draft = _train(inputs, settings, work, console)
        publish(draft, manifest, out)
    console.print(run_summary(manifest, out, time.monotonic() - started))
    return manifest


def _with_exported_types(settings: Settings, exports: list[Export]) -> Settings:
    """A type that the service took has the weight that it had there, unless the settings know it."""
    known = type_weights(settings.data.types)
    exported = {name: weight for export in exports for name, weight in export.type_weights().items()}
    return settings.with_values({"data.types": {name: it for name, it in exported.items() if name not in known}})


def _check_warm_start(earlier: Manifest, settings: Settings, imported: Imported | None) -> None:
    changed = [name for name in KEPT_BY_WARM_START if getattr(settings, name) != getattr(earlier.settings, name)]
    changed += ["ranking.blend"] * (settings.ranking.blend != earlier.settings.ranking.blend)
    changed += ["imported embeddings"] * (earlier.imported_backbone != (imported is not None))
    if changed:
        raise InputError(f"a warm start keeps the earlier model's shape, and this run differs in {', '.join(changed)}")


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


def _train(inputs: Inputs, settings: Settings, work: Location, console: Console) -> tuple[Manifest, Location]:
    from raysys.capacity import check_room, choose_workers
    from raysys.data.prepare import item_samples, plan_holdout, prepare, quietly
    from raysys.training.cluster import WorkerError, run_on_workers
    from raysys.training.plan import MODEL, OUTCOME, Fit, Plan
    from raysys.training.progress import show_progress

    tables, catalogue, erased, imported, profiles, digest, previous = inputs
    workers = choose_workers(settings.train)
    with quietly():
        removed = [item.id for item in catalogue if item.removed]
        log = prepare(tables, ItemTexts.of(catalogue), settings, work / PAIRS, removed, erased)
        items = log.items
        settings = settings.with_values({"data.min_rating": log.min_rating}).sized(log.users)
        holdout = plan_holdout(log, settings)
        console.print(data_summary(log, items, settings, None if previous else holdout))
        if log.users < workers.size:
            raise InputError(f"{log.users} users are too few for {workers.size} workers")
        holdouts = {} if previous else {"validated": holdout}
        if previous or (holdout.kind != "given" and settings.data.refit):
            holdouts["final"] = Holdout("given")
        thinned = settings.train.softmax == "sampled"
        samples = {name: item_samples(log, rule, thinned) for name, rule in holdouts.items()}
    identity = {
        "data": f"{log.fingerprint} {digest}",
        "imported embeddings": imported.width if imported else None,
        "warm start": previous.manifest.name if previous else None,
    }
    check_identity(work, identity | settings.model_dump(mode="json", exclude=MAY_CHANGE_ON_RESUME))

    fits = [Fit(name, rule, samples[name].count()) for name, rule in holdouts.items()]
    with show_progress(console) as progress:
        shape = settings, work, log.folder, log.users, items, fits, workers.device, workers.threads
        plan = Plan(*shape, imported, profiles, previous, progress)
        for retries_left in reversed(range(settings.train.retries + 1)):
            try:
                run_on_workers(partial(_work, plan), workers, samples)
                break
            except WorkerError as error:
                if not retries_left:
                    raise
                console.print(f"Starting again from the last checkpoint, since {error}")
                check_room(workers.size, workers.needs, "going on")
    by_id = {item.id: item for item in catalogue}
    save_facts([by_id[item] for item in items.ids], settings.data.text_columns or [], work / MODEL / FACTS)
    move_events(log.folder, work / MODEL / EVENTS)
    if "final" not in holdouts and holdout.kind != "given":
        holdout.save(work / MODEL / HOLDOUT)
    manifest = Manifest(
        name=uuid.uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=settings,
        fingerprint=log.fingerprint,
        users=log.users,
        items=len(items.ids),
        counts=log.counts,
        imported_backbone=imported is not None,
        warm_start=previous.manifest.name if previous else None,
        outcome=Outcome.model_validate_json((work / OUTCOME).read_bytes()),
        files=file_sizes(work / MODEL),
        checksums=checksums_of(work / MODEL),
    )
    return manifest, work / MODEL


def _work(plan: "Plan") -> None:
    # Imported on the workers only: transformers and DeepSpeed take seconds that the driver need not spend.
    with importing():
        from raysys.training.worker import work

    work(plan)
