"""Before training, Ray Data reads a large catalogue's text on as much of the cluster as it can use."""

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import ray
import torch

from raysys.cluster.capacity import Workers, room_for
from raysys.data.items import ItemTexts
from raysys.errors import first_line
from raysys.platform.group import Group
from raysys.platform.locations import locate
from raysys.training.plan import Plan
from raysys.training.progress import READING, Reporter
from raysys.training.ray_data import quietly
from raysys.training.ray_train import WorkerError

if TYPE_CHECKING:  # these import transformers, which the driver has no use for
    from raysys.training.worker import Worker

LEAST_ITEMS = 1 << 15  # of fewer, training's own workers are done about as soon as others have started


def read_ahead(plan: Plan, workers: Workers, reporter: Reporter) -> None:
    """Each reader has a training worker's resources. Those workers then find every piece done."""
    if len(plan.items.ids) < LEAST_ITEMS:
        return
    needs: dict[str, Any] = {"num_cpus": workers.cpus, "num_gpus": workers.needs["GPU"]}
    try:
        with quietly():
            if not (pieces := ray.get(ray.remote(max_calls=1, **needs)(_lacking_pieces).remote(plan))):
                return
            pool = ray.data.ActorPoolStrategy(min_size=1, max_size=min(len(pieces), _most_readers(plan, workers)))
            # Ray logs an error for any pool that may restart its actors. The driver tries again by itself.
            done = ray.data.from_items(pieces, override_num_blocks=len(pieces)).map(
                _Reader, fn_constructor_args=(_without_data(plan),), compute=pool, max_restarts=0, **needs
            )
            advance = reporter.stage(READING)
            for count, _ in enumerate(done.iter_batches(batch_size=None, prefetch_batches=0), 1):
                advance(count / len(pieces))
    except ray.exceptions.RayError as error:
        raise WorkerError(f"a reader of item text failed: {first_line(error.__cause__ or error)}") from error


def _most_readers(plan: Plan, workers: Workers) -> int:
    """A run that names its workers, or their CPUs, takes no more."""
    is_limited = plan.settings.train.workers or plan.settings.train.cpus or not any(workers.needs.values())
    return workers.size if is_limited else room_for(workers.needs)


def _without_data(plan: Plan) -> Plan:
    return replace(plan, items=ItemTexts([], []), published=plan.published[:0], validated=None, profiles=None)


def _alone(plan: Plan) -> Worker:
    from raysys.training.worker import Worker

    return Worker.in_this_process(plan, Group(), torch.device(plan.device), Reporter(None))


def _lacking_pieces(plan: Plan) -> list[dict[str, Any]]:
    """It also judges int8, so that every reader encodes alike."""
    from raysys.training.features import first_readings

    worker = _alone(plan)
    worker.reach_verdicts()
    return [
        {"reading": number, "file": str(file), "texts": texts}
        for number, reading in enumerate(first_readings(worker))
        for file, texts in reading.lacking().items()
    ]


class _Reader:
    def __init__(self, plan: Plan) -> None:
        from raysys.training.features import first_readings

        self.encoders = [cache(reading.encoder) for reading in first_readings(_alone(plan))]

    def __call__(self, piece: dict[str, Any]) -> dict[str, Any]:
        from raysys.training.reading import save_features

        encoder = self.encoders[piece["reading"]]()
        save_features(encoder.encode(list(piece["texts"])), locate(piece["file"]))
        return {"file": piece["file"]}
