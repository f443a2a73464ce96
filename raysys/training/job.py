"""The driver of a training run: quick checks, Ray Data, Ray Train, then the model folder."""

import time
import uuid
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from rich.console import Console

from raysys.backbone.imported import Imported
from raysys.config import EncoderSettings, RerankSettings, Settings
from raysys.data.exports import Export
from raysys.data.holdout import Holdout
from raysys.data.items import ItemTexts
from raysys.data.ratings import Scale
from raysys.data.tables import Source
from raysys.errors import InputError
from raysys.model.hub import fetch
from raysys.runtime import importing, ray_session
from raysys.store.events import move_events
from raysys.store.folder import EVENTS, FACTS, HOLDOUT, Manifest, Outcome, Saved, checksums_of
from raysys.store.items import save_facts
from raysys.store.locations import Location, file_sizes
from raysys.store.publish import check_destination, publish
from raysys.training.inputs import Inputs, read_inputs
from raysys.training.summary import data_summary, run_summary
from raysys.training.workspace import PAIRS, check_identity, work_folder

if TYPE_CHECKING:
    from raysys.training.plan import Plan

# Settings that change how the work is divided, and not what is learned.
MAY_CHANGE_ON_RESUME = {
    "train": {"workers", "cpus", "device", "zero_stage", "offload", "gradient_checkpointing", "retries"}
}
KEPT_BY_WARM_START = ("encoder", "head", "vocabulary", "backbone", "cold", "profiles", "rerank")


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
    inputs, settings = read_inputs(interactions, items, users, export, embeddings, settings)
    if inputs.imported and settings.cold.update == "retrain":
        raise InputError("cold.update=retrain would replace the imported embeddings; use cold.update=fold-in")
    if previous:
        _check_warm_start(previous.manifest, settings, inputs.imported)
    settings = _pinned(settings)
    with work_folder(out, resume) as work:
        with ray_session():
            manifest, draft = _train(inputs, previous, settings, work, console)
        publish(draft, manifest, out)
    console.print(run_summary(manifest, out, time.monotonic() - started))
    return manifest


def _with_scale(settings: Settings, scale: Scale) -> Settings:
    """Later tables are held to the scale that the log had."""
    values: dict[str, object] = {"data.min_rating": scale.like, "data.max_rating": scale.top}
    if scale.has_lows and settings.read.unrated is None:
        values["read.unrated"] = []
    return settings.with_values(values)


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


def _train(
    inputs: Inputs, previous: Saved | None, settings: Settings, work: Location, console: Console
) -> tuple[Manifest, Location]:
    from raysys.capacity import check_room, choose_workers
    from raysys.data.prepare import item_samples, plan_holdout, prepare, quietly
    from raysys.training.cluster import WorkerError, run_on_workers
    from raysys.training.plan import MODEL, OUTCOME, Fit, Plan
    from raysys.training.progress import show_progress

    catalogue, imported = inputs.catalogue.items, inputs.imported
    workers = choose_workers(settings.train)
    with quietly():
        removed = [item.id for item in catalogue if item.removed]
        log = prepare(inputs.logs, ItemTexts.of(catalogue), settings, work / PAIRS, removed, inputs.erased_users)
        items = log.items
        settings = _with_scale(settings, log.scale).sized(log.users)
        holdout = plan_holdout(log, settings)
        console.print(data_summary(log, inputs, settings, None if previous else holdout))
        if log.users < workers.size:
            raise InputError(f"{log.users} users are too few for {workers.size} workers")
        holdouts = {} if previous else {"validated": holdout}
        if previous or (holdout.kind != "given" and settings.data.refit):
            holdouts["final"] = Holdout("given")
        thinned = settings.train.softmax == "sampled"
        samples = {name: item_samples(log, rule, thinned) for name, rule in holdouts.items()}
    identity = {
        "data": f"{log.fingerprint} {inputs.profiles_digest}",
        "imported embeddings": imported.width if imported else None,
        "warm start": previous.manifest.name if previous else None,
    }
    check_identity(work, identity | settings.model_dump(mode="json", exclude=MAY_CHANGE_ON_RESUME))

    fits = [Fit(name, rule, samples[name].count()) for name, rule in holdouts.items()]
    with show_progress(console) as progress:
        shape = settings, work, log.folder, log.users, items, fits, workers.device, workers.threads
        plan = Plan(*shape, imported, inputs.profiles, previous, progress)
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
