"""A training run from its arguments to its model folder. All that is quick to refuse comes before Ray starts."""

import time

from raysys.backbone.imported import Imported
from raysys.cluster.session import ray_session
from raysys.config import EncoderSettings, RerankSettings, Settings, load_settings
from raysys.config.verbs import Train
from raysys.encoders.choice import choose_encoders
from raysys.encoders.hub import fetch
from raysys.errors import InputError
from raysys.model.folder import MANIFEST, Manifest, ModelFolder, open_model, read_manifest
from raysys.model.publish import check_destination, publish
from raysys.platform.console import messages
from raysys.platform.locations import Location, absolute
from raysys.training.inputs import read_inputs
from raysys.training.summary import run_summary
from raysys.training.workspace import work_folder

KEPT_BY_WARM_START = ("encoder", "head", "vocabulary", "backbone", "catalogue", "cold", "profiles", "rerank")


def run_training(arguments: Train) -> ModelFolder:
    if arguments.items is None or arguments.out is None:
        raise InputError("train needs items and out")
    started, console, out = time.monotonic(), messages(arguments.quiet), absolute(arguments.out)
    previous = None if arguments.warm_start is None else open_model(arguments.warm_start).verify()
    settings = _chosen_settings(arguments, previous)
    if previous and not previous.manifest.users:
        previous = None  # a model of the catalogue alone has only its settings to hand on
    check_destination(out)
    inputs, settings = read_inputs(arguments, settings)
    if inputs.imported and settings.cold.update == "retrain":
        raise InputError("cold.update=retrain would replace the imported embeddings; use cold.update=fold-in")
    if previous:
        _check_warm_start(previous.manifest, settings, inputs.imported)
    if not inputs.logs:
        _check_without_log(arguments, settings, out)
    settings, why = choose_encoders(settings, inputs.catalogue.texts().texts)
    settings = _with_revisions(settings)
    console.print(why)

    with work_folder(out, arguments.resume) as work:
        with ray_session():
            from raysys.training.driver import train_on_cluster  # it imports Ray Data and Ray Train

            draft = train_on_cluster(inputs, previous, settings, work, console)
        publish(draft.folder, draft.manifest, out)
    console.print(run_summary(draft.manifest, out, time.monotonic() - started))
    return open_model(out)


def _chosen_settings(arguments: Train, previous: ModelFolder | None) -> Settings:
    if previous and arguments.config is not None:
        raise InputError("a warm start takes the earlier model's settings; use --set, and drop --config")
    settings = load_settings(previous.manifest.settings if previous else arguments.config, arguments.settings)
    if arguments.text_columns:
        return settings.with_values({"data.text_columns": list(arguments.text_columns)})
    return settings


def _check_warm_start(earlier: Manifest, settings: Settings, imported: Imported | None) -> None:
    changed = [name for name in KEPT_BY_WARM_START if getattr(settings, name) != getattr(earlier.settings, name)]
    changed += ["ranking.blend"] * (settings.ranking.blend != earlier.settings.ranking.blend)
    changed += ["imported embeddings"] * (earlier.imported_backbone != (imported is not None))
    if changed:
        raise InputError(f"a warm start keeps the earlier model's shape, and this run differs in {', '.join(changed)}")


def _check_without_log(arguments: Train, settings: Settings, out: Location) -> None:
    asked = {
        "--warm-start": arguments.warm_start is not None,
        "--users": arguments.users is not None,
        "--item-embeddings": arguments.item_embeddings is not None,
        "encoder.lora": settings.encoder.lora.rank,
        "rerank.enabled": settings.rerank.enabled,
        "ranking.blend=false": not settings.ranking.blend,
    }
    if needing := [name for name, is_asked in asked.items() if is_asked]:
        raise InputError(f"{needing[0]} needs a log; give --interactions or --from-export")
    if (out / MANIFEST).is_file() and read_manifest(out).users:
        raise InputError(
            f"{out}: a model without a log would replace one with users; give --interactions or another --out"
        )


def _with_revisions(settings: Settings) -> Settings:
    """Fetch the pretrained models, and record their commits."""
    wanted: dict[str, EncoderSettings | RerankSettings] = {
        "encoder": settings.encoder,
        "profiles": settings.profile_encoder,
    }
    if settings.rerank.enabled:
        wanted["rerank"] = settings.rerank
    found = {section: fetch(it.model, it.revision) for section, it in wanted.items()}
    return settings.with_values({section: {"model": it.name, "revision": it.revision} for section, it in found.items()})
