"""The driver's stages on the cluster: Ray Data prepares the log and its samples, and Ray Train fits the model."""

import gc
import os
import uuid
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
from ray.data import Dataset
from rich.console import Console

from raysys.cluster.capacity import Workers, check_room, choose_workers, room_for
from raysys.config import Settings
from raysys.data.columns import PUBLISHED
from raysys.data.holdout import Holdout
from raysys.data.items import ItemTexts
from raysys.data.ratings import Scale
from raysys.errors import InputError
from raysys.model.folder import EVENTS, HOLDOUT, Manifest, ModelFolder, checksums_of
from raysys.model.items import save_facts
from raysys.platform.locations import Location, file_sizes
from raysys.platform.memory import release_memory
from raysys.platform.process import rare_collections
from raysys.training.inputs import Inputs
from raysys.training.plan import Fit, Plan
from raysys.training.prepare import Log, prepare
from raysys.training.progress import Reporter, show_progress
from raysys.training.ray_data import quietly
from raysys.training.ray_train import WorkerError, run_on_workers
from raysys.training.reading_ahead import read_ahead
from raysys.training.samples import MIN_ITEMS, MOST_SAMPLES, item_samples, plan_holdout
from raysys.training.summary import data_summary
from raysys.training.workspace import PAIRS, check_identity
from raysys.users.events import move_events

VALIDATED, FINAL = "validated", "final"
BYTES_AN_ITEM = 5000  # that a worker holds at the least, since items are not divided
# Settings that change how the work is divided, and not what is learned.
MAY_CHANGE_ON_RESUME = {
    "train": {"workers", "cpus", "device", "zero_stage", "offload", "gradient_checkpointing", "retries"}
}


def train_on_cluster(
    inputs: Inputs, previous: ModelFolder | None, settings: Settings, work: Location, console: Console
) -> ModelFolder:
    """The finished draft, which lies in `work`."""
    workers = choose_workers(settings.train)
    _check_memory(len(inputs.catalogue.facts), workers)
    log = _prepare_log(inputs, settings, work)
    # A warm start keeps the scorer, and so the shape of the items that it was fitted on.
    settings = _with_scale(settings, log.scale).sized(log.users, 0 if previous else len(log.items.ids))
    holdouts = _choose_holdouts(log, settings, is_warm_start=previous is not None) if inputs.logs else {}
    console.print(data_summary(log, inputs, settings, holdouts.get(VALIDATED)))
    if inputs.logs and log.users < workers.size:
        raise InputError(f"{log.users} users are too few for {workers.size} workers")

    with quietly():
        thinned = settings.train.softmax == "sampled"
        most = MOST_SAMPLES if settings.catalogue.compact else None
        samples = {name: item_samples(log, holdout, thinned, most) for name, holdout in holdouts.items()}
    fits = {name: Fit(name, holdout, samples[name].count()) for name, holdout in holdouts.items()}
    facts = inputs.catalogue.facts_of(log.items.ids)
    plan = Plan(
        settings=settings,
        work=work,
        pairs=log.folder,
        users=log.users,
        items=log.items,
        published=facts[PUBLISHED].to_numpy(),
        device=workers.device,
        threads=workers.threads,
        validated=fits.get(VALIDATED),
        final=fits.get(FINAL),
        imported=inputs.imported,
        profiles=inputs.profiles,
        previous=previous,
    )
    check_identity(work, _identity(plan, log, inputs))

    release_memory()
    _run_workers(plan, workers, samples, console)
    _add_tables(plan, facts)
    return ModelFolder(plan.draft, _manifest(plan, log))


def _check_memory(items: int, workers: Workers) -> None:
    if room_for({"memory": (needed := items * BYTES_AN_ITEM)}) < workers.size:
        raise InputError(
            f"{items:,} items need {needed / 1e9:,.1f} GB on each of {workers.size} training worker(s), "
            "which the cluster at its largest lacks; use larger nodes, or leave out items that have expired"
        )


def _prepare_log(inputs: Inputs, settings: Settings, work: Location) -> Log:
    if not inputs.logs:
        return Log.absent(_without_removed(inputs), work / PAIRS)
    items, removed = inputs.catalogue.texts(), inputs.catalogue.texts(removed=True).ids
    with quietly():
        return prepare(inputs.logs, items, settings, work / PAIRS, removed, inputs.erased_users)


def _without_removed(inputs: Inputs) -> ItemTexts:
    items = inputs.catalogue.texts(removed=False)
    if (with_text := items.has_text().sum()) < MIN_ITEMS:
        raise InputError(f"too small a catalogue: {with_text} items have text, and at least {MIN_ITEMS} must")
    return items


def _with_scale(settings: Settings, scale: Scale) -> Settings:
    """Later tables are held to the scale that the log had."""
    values: dict[str, object] = {"data.min_rating": scale.like, "data.max_rating": scale.top}
    if scale.has_lows and settings.read.unrated is None:
        values["read.unrated"] = []
    return settings.with_values(values)


def _choose_holdouts(log: Log, settings: Settings, *, is_warm_start: bool) -> dict[str, Holdout]:
    """One for each fit."""
    holdout, every_row = plan_holdout(log, settings), Holdout("given")
    if is_warm_start:
        return {FINAL: every_row}
    if holdout.kind != "given" and settings.data.refit:
        return {VALIDATED: holdout, FINAL: every_row}
    return {VALIDATED: holdout}


def _identity(plan: Plan, log: Log, inputs: Inputs) -> dict[str, object]:
    """All that a resumed run must share with the interrupted one."""
    return {
        "data": f"{log.fingerprint} {inputs.profiles_digest}",
        "imported embeddings": plan.imported.width if plan.imported else None,
        "warm start": plan.previous.manifest.name if plan.previous else None,
        **plan.settings.model_dump(mode="json", exclude=MAY_CHANGE_ON_RESUME),
    }


def _run_workers(plan: Plan, workers: Workers, samples: dict[str, Dataset], console: Console) -> None:
    with show_progress(console) as progress:
        for retries_left in reversed(range(plan.settings.train.retries + 1)):
            try:
                read_ahead(plan, workers, Reporter(progress))
                return run_on_workers(partial(_work, replace(plan, progress=progress)), workers, samples)
            except WorkerError as error:
                if not retries_left:
                    raise
                console.print(f"Starting again from the last checkpoint, since {error}")
                check_room(workers.size, workers.needs, "going on")


def _work(plan: Plan) -> None:
    # Imported on the workers only: transformers and DeepSpeed take seconds that the driver need not spend.
    os.environ["DS_ACCELERATOR"] = plan.device
    with rare_collections():
        import deepspeed  # noqa: F401
        import transformers.modeling_utils  # noqa: F401

        from raysys.training.stages import run_stages

    gc.freeze()  # or each collection between stages walks the libraries' objects, for half a second
    run_stages(plan)


def _add_tables(plan: Plan, facts: pa.Table) -> None:
    """What the model keeps and the workers had no use for."""
    save_facts(facts, plan.draft)
    if plan.users:
        move_events(plan.pairs, plan.draft / EVENTS)
    if plan.validated and not plan.final and plan.validated.holdout.kind != "given":
        plan.validated.holdout.save(plan.draft / HOLDOUT)


def _manifest(plan: Plan, log: Log) -> Manifest:
    return Manifest(
        name=uuid.uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=plan.settings,
        fingerprint=log.fingerprint,
        users=log.users,
        items=len(log.items.ids),
        counts=log.counts,
        imported_backbone=plan.imported is not None,
        warm_start=plan.previous.manifest.name if plan.previous else None,
        outcome=plan.read_outcome(),
        files=file_sizes(plan.draft),
        checksums=checksums_of(plan.draft),
    )
