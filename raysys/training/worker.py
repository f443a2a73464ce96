"""What each Ray Train worker does, from its users' pairs to its part of the model folder."""

import os
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import ray.train
import ray.train.torch
import torch
from scipy import sparse

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.evaluation.protocol import score_users, summarise
from raysys.group import Group
from raysys.hardware import training_dtype
from raysys.newcomers.ranker import Fitted
from raysys.ranking.blend import Blend, fit_blend
from raysys.ranking.examples import PRIOR, join, make_examples
from raysys.ranking.ranker import Ranker
from raysys.search.shard import Users, UserShard
from raysys.store import folder as files
from raysys.store.folder import Epoch, Outcome, WorkerUse
from raysys.store.rows import read_table, save_tensors
from raysys.training.checkpoints import Checkpoints, best_epoch, write_whole
from raysys.training.context import Context
from raysys.training.epochs import batch_size, run_epochs, validation_batches
from raysys.training.export import export
from raysys.training.newcomers import Replays, fit_newcomers, fit_newcomers_blend, own_profiles
from raysys.training.plan import MODEL, OUTCOME, Fit, Plan
from raysys.training.progress import Reporter
from raysys.training.reranking import fit_reranker
from raysys.training.start import start

BLEND_USERS = 8192
HELD_OUT_USERS = 8192
HELD_OUT_K = 20


def worker_context(plan: Plan) -> Context:
    os.environ["DS_ACCELERATOR"] = plan.device
    torch.set_num_threads(plan.threads)
    place = ray.train.get_context()
    group = Group(place.get_world_rank(), place.get_world_size())
    device = ray.train.torch.get_device() if plan.device == "cuda" else torch.device("cpu")
    dtype = training_dtype(plan.settings.train.precision, device)
    return Context(plan, group, device, dtype, Reporter(plan.work, group.rank == 0))


def work(plan: Plan) -> None:
    context = worker_context(plan)
    pairs = Pairs.from_table(read_table(plan.pairs, context.rows))
    profiles, (first, *refit) = own_profiles(context, pairs), plan.fits
    # What validation fitted outlasts the model that it was fitted with.
    validated, leads = plan.work / "validation", context.group.rank == 0
    if not context.group.first((plan.work / OUTCOME).exists()):
        outcome = _validated_fit(context, first, first.holdout.apply(pairs), profiles, validated)
        if leads:
            write_whole(plan.work / OUTCOME, outcome.model_dump_json().encode())
        context.group.barrier()
    for fit in refit:
        last = Outcome.model_validate_json((plan.work / OUTCOME).read_bytes()).best_epoch
        context.reporter.say(f"Fitting again on every row, up to epoch {last}")
        checkpoints = _train(context, fit, pairs, last, validate=False)[0]
        _, catalogue, fold_in = export(context, pairs, checkpoints.path(last), plan.work / MODEL)
        newcomers = fit_newcomers(context, Ranker(catalogue, None, fold_in), pairs, profiles)
        newcomers.with_blend(Fitted.load(validated).blend)
    if leads:
        shutil.copytree(validated, plan.work / MODEL, dirs_exist_ok=True)
        if refit:
            newcomers.fitted.save(plan.work / MODEL)


def _train(
    context: Context, fit: Fit, pairs: Pairs, last: int, *, validate: bool
) -> tuple[Checkpoints, list[Epoch], int]:
    """Also returns the bytes of this worker's vocabulary with its optimiser state."""
    plan = context.plan
    likes, held_out = (pairs.likes(split).matrix(len(plan.items.ids)) for split in (Split.TRAIN, Split.VALIDATION))
    size = batch_size(plan.settings.train.batch_size, fit.samples)
    validation = validation_batches(context, likes, held_out, size) if validate else []
    learner = start(context, likes, plan.work / fit.name)
    checkpoints = Checkpoints(plan.work / fit.name, context.rows)
    epochs = run_epochs(
        context, learner, ray.train.get_dataset_shard(fit.name), fit.samples, validation, checkpoints, last
    )
    state = sum(tensor.nbytes for tensor in learner.user_state().values())
    learner.engine.close()
    return checkpoints, epochs, state


def _validated_fit(context: Context, fit: Fit, pairs: Pairs, profiles: list[str], folder: Path) -> Outcome:
    """Also writes the blends and the reranker to `folder`."""
    plan, group = context.plan, context.group
    checkpoints, epochs, state = _train(context, fit, pairs, plan.settings.train.epochs, validate=True)
    shard, catalogue, fold_in = export(context, pairs, checkpoints.path(best_epoch(epochs)), plan.work / MODEL)
    ranker = Ranker(catalogue, None, fold_in)
    if plan.settings.ranking.blend:
        ranker.blend = _fit_blend(context, ranker, shard, pairs)
    newcomers = fit_newcomers(context, ranker, pairs, profiles)
    replays = Replays(context, newcomers, pairs, profiles)
    newcomers.with_blend(fit_newcomers_blend(context, replays))
    if group.rank == 0:
        save_tensors(ranker.blend.state_dict() if ranker.blend else {}, folder / files.BLEND)
        newcomers.fitted.save(folder)
    pools = fit_reranker(context, replays, pairs, folder / files.RERANKER) if plan.settings.rerank.enabled else {}

    held_out = None
    if fit.holdout.kind != "given":
        context.reporter.stage("Scoring the held-out rows")
        ids, users, truth = _sample(context, shard, pairs.likes(Split.TEST).matrix(len(catalogue)), HELD_OUT_USERS)
        recommender, spread = replays.recommender, plan.settings.ranking.spread
        scored = score_users(recommender, ids, users, truth, np.zeros(len(ids), int), HELD_OUT_K, spread)
        held_out = summarise(pd.concat(group.everyone(scored)), HELD_OUT_K) | {"split": fit.holdout.kind}

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    state += shard.embeddings.nbytes + shard.table.nbytes
    workers = group.everyone(WorkerUse(users=len(context.rows), user_state_bytes=state, peak_memory_bytes=peak))
    return Outcome(epochs=epochs, best_epoch=best_epoch(epochs), workers=workers, pools=pools, held_out=held_out)


def _fit_blend(context: Context, ranker: Ranker, shard: UserShard, pairs: Pairs) -> Blend:
    context.reporter.stage("Fitting the blend")
    seed, held_out = context.plan.settings.seed, pairs.likes(Split.VALIDATION).matrix(len(ranker.catalogue))
    judged = ranker.catalogue.cold & (context.item_counts(held_out) > 0).numpy()
    _, users, truth = _sample(context, shard, held_out, BLEND_USERS)
    gathered = context.group.everyone(make_examples(ranker, users, truth, judged, seed))
    return context.group.first(fit_blend([join(list(slate)) for slate in zip(*gathered, strict=True)], PRIOR, seed))


def _sample(
    context: Context, shard: UserShard, truth: sparse.csr_array, limit: int
) -> tuple[pd.Index, Users, sparse.csr_array]:
    """This worker's part of the first `limit` users who have rows in `truth`. Row order is a hash, so that is fair."""
    rows = np.flatnonzero(np.diff(truth.indptr))
    earlier = sum(context.group.everyone(len(rows))[: context.group.rank])
    rows = rows[: max(0, limit - earlier)]
    ids = shard.positions[rows]
    return ids, shard.look_up(list(ids), truth.shape[1]), truth[rows]
