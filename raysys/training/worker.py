"""What each Ray Train worker does, from its users' pairs to its part of the model folder."""

import os
import resource
import sys

import numpy as np
import pandas as pd
import ray.train
import ray.train.torch
import torch
from scipy import sparse

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.errors import InputError
from raysys.evaluation.protocol import score_users, summarise
from raysys.group import Group
from raysys.hardware import training_dtype
from raysys.memory import release_memory, tune_heap
from raysys.model.verdict import agreements
from raysys.newcomers.ranker import Fitted
from raysys.ranking.blend import Blend, fit_blend
from raysys.ranking.examples import PRIOR, join, make_examples
from raysys.ranking.ranker import Ranker
from raysys.search.directory import directory_of
from raysys.search.shard import Segment, Users
from raysys.store import folder as files
from raysys.store.folder import Epoch, Outcome, WorkerUse
from raysys.store.locations import Location, copy, write_whole
from raysys.store.rows import load_tensors, read_table, save_tensors
from raysys.training.checkpoints import Checkpoints, best_epoch
from raysys.training.context import Context
from raysys.training.epochs import batch_size, run_epochs, validation_batches
from raysys.training.export import Exported, export
from raysys.training.newcomers import Replays, fit_newcomers, fit_newcomers_blend, own_profiles
from raysys.training.plan import MODEL, OUTCOME, Fit, Plan
from raysys.training.progress import Reporter
from raysys.training.reranking import fit_reranker
from raysys.training.start import start

REPLAYED_USERS = 1 << 18  # whose likes fit the newcomers' network and the blends
HELD_OUT_K = 20


def worker_context(plan: Plan) -> Context:
    if not plan.pairs.exists():
        raise InputError(f"a worker's node cannot see {plan.work}; on a cluster, --out is on S3 or a shared mount")
    os.environ["DS_ACCELERATOR"] = plan.device
    torch.set_num_threads(plan.threads)
    tune_heap()
    place = ray.train.get_context()
    group = Group(place.get_world_rank(), place.get_world_size())
    device = ray.train.torch.get_device() if plan.device == "cuda" else torch.device("cpu")
    dtype = training_dtype(plan.settings.train.precision, device)
    return Context(plan, group, device, dtype, Reporter(plan.progress if group.rank == 0 else None))


def work(plan: Plan) -> None:
    context = worker_context(plan)
    fits, leads = {fit.name: fit for fit in plan.fits}, context.group.rank == 0
    # What validation fitted outlasts the model that it was fitted with.
    validated = plan.previous.files if plan.previous else plan.work / "validation"
    if "validated" in fits and not context.group.first((plan.work / OUTCOME).exists()):
        _report(context, _validated_fit(context, fits["validated"], validated))
    kept = [files.BLEND, *[files.RERANKER] * plan.settings.rerank.enabled]
    if "final" in fits:
        _final_fit(context, fits["final"], validated)
    else:
        kept += [files.NEWCOMERS, files.ATTRIBUTES]
    for name in kept if leads else []:
        copy(validated / name, plan.work / MODEL / name)
    if leads:
        _report_int8(plan)


def _report_int8(plan: Plan) -> None:
    """Add the figures of the verdicts that the finished model holds."""
    outcome = Outcome.model_validate_json((plan.work / OUTCOME).read_bytes())
    for name in [files.ENCODER, *[files.RERANKER] * plan.settings.rerank.enabled]:
        outcome.int8 |= agreements(load_tensors(plan.work / MODEL / name))
    write_whole(plan.work / OUTCOME, outcome.model_dump_json().encode())


def _report(context: Context, outcome: Outcome) -> None:
    if context.group.rank == 0:
        write_whole(context.plan.work / OUTCOME, outcome.model_dump_json().encode())
    context.group.barrier()


def _fit(context: Context, fit: Fit, last: int, *, validate: bool) -> tuple[Exported, Pairs, Outcome]:
    """Train and export. Also returns the pairs of a fair sample of this worker's users."""
    plan, group = context.plan, context.group
    release_memory()
    pairs = fit.holdout.apply(Pairs.from_table(read_table(plan.pairs, context.rows)))
    checkpoints = Checkpoints(plan.work / fit.name, context.rows)
    epochs, state = _train(context, fit, pairs, checkpoints, last, validate=validate)
    sample = pairs.first(max(1, len(group.share(REPLAYED_USERS))))
    directory = directory_of(pairs.where(pairs.split == Split.TRAIN))
    del pairs
    exported = export(context, directory, checkpoints.path(best_epoch(epochs)), plan.work / MODEL)

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    use = WorkerUse(users=len(context.rows), user_state_bytes=state + exported.user_bytes, peak_memory_bytes=peak)
    indexes = [it for it in group.everyone(exported.measured) if it]
    outcome = Outcome(epochs=epochs, best_epoch=best_epoch(epochs), workers=group.everyone(use), indexes=indexes)
    return exported, sample, outcome


def _train(
    context: Context, fit: Fit, pairs: Pairs, checkpoints: Checkpoints, last: int, *, validate: bool
) -> tuple[list[Epoch], int]:
    """Also returns the bytes of this worker's vocabulary with its optimiser state."""
    plan = context.plan
    likes, held_out = (pairs.likes(split).matrix(len(plan.items.ids)) for split in (Split.TRAIN, Split.VALIDATION))
    size = batch_size(plan.settings.train.batch_size, fit.samples)
    validation = validation_batches(context, likes, held_out, size) if validate else []
    learner = start(context, pairs.ids, likes, checkpoints.folder)
    del likes, held_out
    epochs = run_epochs(
        context, learner, ray.train.get_dataset_shard(fit.name), fit.samples, validation, checkpoints, last
    )
    learner.engine.close()
    return epochs, sum(tensor.nbytes for tensor in learner.vocabulary.state().values())


def _final_fit(context: Context, fit: Fit, validated: Location) -> None:
    """Learn from every row, with the blends of the validated fit or of the earlier model."""
    plan = context.plan
    last = 1 if plan.previous else Outcome.model_validate_json((plan.work / OUTCOME).read_bytes()).best_epoch
    context.reporter.say(f"Fitting{'' if plan.previous else ' again'} on every row, up to epoch {last}")
    exported, sample, outcome = _fit(context, fit, last, validate=False)
    ranker = Ranker(exported.catalogue, None, exported.fold_in)
    newcomers = fit_newcomers(context, ranker, sample, own_profiles(context, sample))
    newcomers.with_blend(Fitted.load(validated).blend)
    if context.group.rank == 0:
        newcomers.fitted.save(plan.work / MODEL)
    if not plan.previous:
        earlier = Outcome.model_validate_json((plan.work / OUTCOME).read_bytes())
        outcome = earlier.model_copy(update={"indexes": outcome.indexes})
    _report(context, outcome)


def _validated_fit(context: Context, fit: Fit, folder: Location) -> Outcome:
    """Also writes the blends and the reranker to `folder`."""
    plan, group = context.plan, context.group
    exported, pairs, outcome = _fit(context, fit, plan.settings.train.epochs, validate=True)
    ranker, profiles = Ranker(exported.catalogue, None, exported.fold_in), own_profiles(context, pairs)
    if plan.settings.ranking.blend:
        ranker.blend = _fit_blend(context, ranker, exported.users, pairs)
    newcomers = fit_newcomers(context, ranker, pairs, profiles)
    replays = Replays(context, newcomers, pairs, profiles)
    newcomers.with_blend(fit_newcomers_blend(context, replays))
    if group.rank == 0:
        save_tensors(ranker.blend.state_dict() if ranker.blend else {}, folder / files.BLEND)
        newcomers.fitted.save(folder)
    if plan.settings.rerank.enabled:
        outcome.pools = fit_reranker(context, replays, pairs, folder / files.RERANKER)

    if fit.holdout.kind != "given":
        context.reporter.stage("Scoring the held-out rows")
        ids, users, truth = _sample(context, exported.users, pairs.ids, pairs.likes(Split.TEST))
        recommender, spread = replays.recommender, plan.settings.ranking.spread
        scored = score_users(recommender, ids, users, truth, np.zeros(len(ids), int), HELD_OUT_K, spread)
        outcome.held_out = summarise(pd.concat(group.everyone(scored)), HELD_OUT_K) | {"split": fit.holdout.kind}
    return outcome


def _fit_blend(context: Context, ranker: Ranker, segment: Segment, pairs: Pairs) -> Blend:
    context.reporter.stage("Fitting the blend")
    seed, held_out = context.plan.settings.seed, pairs.likes(Split.VALIDATION)
    judged = ranker.catalogue.cold & (context.item_counts(held_out.matrix(len(ranker.catalogue))) > 0).numpy()
    _, users, truth = _sample(context, segment, pairs.ids, held_out)
    gathered = context.group.everyone(make_examples(ranker, users, truth, judged, seed))
    examples = [join(list(slate)) for slate in zip(*gathered, strict=True)]
    return context.group.once(lambda: fit_blend(examples, PRIOR, seed, context.plan.settings.ranking.steps))


def _sample(
    context: Context, segment: Segment, ids: pd.Index, likes: Pairs
) -> tuple[pd.Index, Users, sparse.csr_array]:
    """This worker's part of the first users who have some of `likes`. Row order is a hash, so that is fair."""
    truth = likes.matrix(len(context.plan.items.ids))
    rows = np.flatnonzero(np.diff(truth.indptr))
    earlier = sum(context.group.everyone(len(rows))[: context.group.rank])
    rows = rows[: max(0, context.scored_users - earlier)]
    return ids[rows], segment.look_up(list(ids[rows]), truth.shape[1]), truth[rows]
