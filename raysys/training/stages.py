"""What each Ray Train worker does, stage by stage, from its users' pairs to its part of the model folder."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import ray.train
import ray.train.torch
import torch

from raysys.data.interactions import Split
from raysys.data.pairs import Pairs
from raysys.encoders.verdict import agreements
from raysys.errors import InputError
from raysys.evaluation.protocol import score_users, summarise
from raysys.model import folder as files
from raysys.model.folder import Outcome, WorkerUse
from raysys.model.stored import save_learned, save_scorers
from raysys.platform.group import Group
from raysys.platform.hardware import training_dtype
from raysys.platform.locations import copy
from raysys.platform.memory import peak_memory, release_memory, tune_heap
from raysys.platform.rows import load_tensors, read_table
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.training.audience_model import train_audience_model
from raysys.training.backbone import fit_backbone
from raysys.training.catalogue import build_catalogue, fold_audiences
from raysys.training.checkpoints import best_epoch
from raysys.training.features import encode_items, encode_meaning
from raysys.training.moments import Replays, held_out_users
from raysys.training.next_likes import choose_profile_terms, fit_next_likes
from raysys.training.plan import Fit, Plan
from raysys.training.progress import Reporter
from raysys.training.reranking import fit_reranker
from raysys.training.scorers import fit_scorers
from raysys.training.user_files import Likes, TrainedUsers, index_users, open_users, write_users
from raysys.training.user_sample import UserSample, sample_users
from raysys.training.worker import Worker
from raysys.users.directory import directory_of
from raysys.users.segment import Segment

HELD_OUT_K = 20


class FittedModel(NamedTuple):
    """All of a model but what validation fits."""

    learned: Learned
    users: Segment  # this worker's
    sample: UserSample
    outcome: Outcome


def run_stages(plan: Plan) -> None:
    worker = join_run(plan)
    was_validated = worker.group.first(plan.outcome.exists() and (plan.validation / files.SCORERS).exists())
    if plan.validated and not was_validated:
        trial = fit_model(worker, plan.validated, plan.settings.train.epochs)
        _record(worker, validate(worker, trial, plan.validated))
        del trial
    if plan.final:
        _record(worker, fit_on_every_row(worker, plan.final))
    if worker.leads:
        complete_draft(worker)


def join_run(plan: Plan) -> Worker:
    if not plan.pairs.exists():
        raise InputError(f"a worker's node cannot see {plan.work}; on a cluster, --out is on S3 or a shared mount")
    os.environ["DS_ACCELERATOR"] = plan.device
    torch.set_num_threads(plan.threads)
    tune_heap()
    place = ray.train.get_context()
    group = Group(place.get_world_rank(), place.get_world_size())
    device = ray.train.torch.get_device() if plan.device == "cuda" else torch.device("cpu")
    dtype = training_dtype(plan.settings.train.precision, device)
    return Worker(plan, group, device, dtype, Reporter(plan.progress if group.rank == 0 else None))


def fit_model(worker: Worker, fit: Fit, last_epoch: int) -> FittedModel:
    """Fit on the train rows, and write the draft. What is large goes as soon as no later stage needs it."""
    plan, group = worker.plan, worker.group
    release_memory()
    pairs = fit.holdout.apply(Pairs.from_table(read_table(plan.pairs, worker.rows)))
    audience = train_audience_model(worker, fit, pairs, last_epoch)
    sample = sample_users(worker, pairs)
    users = TrainedUsers.read(worker, directory_of(pairs.where(pairs.split == Split.TRAIN)), audience.checkpoint)
    del pairs
    release_memory()

    likes = Likes.of(worker, users)
    items = encode_items(worker, audience.checkpoint)
    worker.clear(plan.draft)
    index_figures = index_users(worker, users, items.vectors)
    release_memory()
    user_embeddings, backbone = fit_backbone(worker, users, likes, items.vectors)
    user_bytes = audience.vocabulary_bytes + write_users(worker, users, user_embeddings)
    del users, user_embeddings
    release_memory()

    segment = open_users(worker)
    audiences = fold_audiences(worker, segment, items, backbone)
    meaning = encode_meaning(worker)
    catalogue, statistics = build_catalogue(worker, items, meaning, audiences, likes, backbone)
    profile_terms = choose_profile_terms(worker, sample)
    next_likes = fit_next_likes(worker, sample, profile_terms, likes.counts)
    learned = Learned(plan.settings, catalogue, backbone.fold_in, next_likes, profile_terms, meaning.encoder)
    if worker.leads:
        copy(items.weights, plan.draft / files.ENCODER)
        save_learned(learned, statistics, plan.draft)

    use = WorkerUse(users=len(worker.rows), user_state_bytes=user_bytes, peak_memory_bytes=peak_memory())
    outcome = Outcome(
        epochs=audience.epochs,
        best_epoch=best_epoch(audience.epochs),
        workers=group.everyone(use),
        indexes=[figures for figures in group.everyone(index_figures) if figures],
    )
    return FittedModel(learned, segment, sample, outcome)


def validate(worker: Worker, trial: FittedModel, fit: Fit) -> Outcome:
    """Fit the scorers and any reranker on the validation rows, and score the test rows of raysys's own split."""
    plan, (learned, users, sample, outcome) = worker.plan, trial
    release_memory()
    validation_counts = worker.item_counts(sample.pairs.likes(Split.VALIDATION).matrix(len(learned.catalogue)))
    replays = Replays(worker, learned, sample, validation_counts)
    recommender = Recommender(learned, fit_scorers(worker, learned, users, sample, replays))
    if worker.leads:
        save_scorers(recommender.scorers, plan.validation)
    if plan.settings.rerank.enabled:
        outcome.pools = fit_reranker(worker, recommender, sample, replays, plan.validation / files.RERANKER)
    if fit.holdout.kind != "given":
        outcome.held_out = score_test_rows(worker, recommender, users, sample) | {"split": fit.holdout.kind}
    return outcome


def score_test_rows(worker: Worker, recommender: Recommender, users: Segment, sample: UserSample) -> dict[str, Any]:
    worker.reporter.stage("Scoring the held-out rows")
    ids, context, likes = held_out_users(worker, recommender.learned, users, sample.pairs.likes(Split.TEST))
    scored = score_users(recommender, ids, context, likes, np.zeros(len(ids), int), HELD_OUT_K)
    return summarise(pd.concat(worker.group.everyone(scored)), HELD_OUT_K)


def fit_on_every_row(worker: Worker, fit: Fit) -> Outcome:
    """For as many epochs as validation chose, or in a warm start for one."""
    if worker.previous:
        worker.reporter.say("Fitting on every row, up to epoch 1")
        return fit_model(worker, fit, 1).outcome
    validated = worker.plan.read_outcome()
    worker.reporter.say(f"Fitting again on every row, up to epoch {validated.best_epoch}")
    final = fit_model(worker, fit, validated.best_epoch).outcome
    return validated.model_copy(update={"indexes": final.indexes})


def complete_draft(worker: Worker) -> None:
    """Add the scorers and any reranker, of the validated fit or of the earlier model, and the figures on int8."""
    plan, previous = worker.plan, worker.previous
    if previous:
        save_scorers(previous.model.recommender.scorers, plan.draft)
    else:
        copy(plan.validation / files.SCORERS, plan.draft / files.SCORERS)
    outcome = plan.read_outcome()
    outcome.int8 |= agreements(load_tensors(plan.draft / files.ENCODER))
    if plan.settings.rerank.enabled:
        source = previous.model.saved.files if previous else plan.validation
        copy(source / files.RERANKER, plan.draft / files.RERANKER)
        outcome.int8 |= agreements(load_tensors(plan.draft / files.RERANKER))
    plan.write_outcome(outcome)


def _record(worker: Worker, outcome: Outcome) -> None:
    if worker.leads:
        worker.plan.write_outcome(outcome)
    worker.group.barrier()
