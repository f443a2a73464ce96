"""What each Ray Train worker does, stage by stage, from its users' pairs to its part of the model folder."""

from typing import NamedTuple

import ray.train
import ray.train.torch
import torch

from raysys.data.interactions import Split
from raysys.encoders.verdict import agreements
from raysys.errors import InputError
from raysys.items.likes import Likes as RecentLikes
from raysys.items.shape import shape_of
from raysys.model import folder as files
from raysys.model.folder import Outcome, WorkerUse
from raysys.model.stored import save_learned, save_scorer
from raysys.platform.group import Group
from raysys.platform.locations import copy
from raysys.platform.memory import peak_memory, release_memory
from raysys.platform.rows import load_tensors
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import Recommender
from raysys.recommend.slots import Slots
from raysys.training.audience_model import train_audience_model
from raysys.training.backbone import fit_backbone
from raysys.training.catalogue import build_catalogue, index_items
from raysys.training.checkpoints import best_epoch
from raysys.training.features import encode_items, encode_meaning
from raysys.training.next_likes import choose_profile_terms, fit_next_likes
from raysys.training.pairs import read_pairs
from raysys.training.placing import fold_audiences, placement_folder
from raysys.training.plan import Fit, Plan
from raysys.training.progress import Reporter
from raysys.training.reranking import fit_reranker
from raysys.training.sequence import add_sequence_model
from raysys.training.trends import read_log_in_time
from raysys.training.user_files import Likes, TrainedUsers, index_users, open_users, write_users
from raysys.training.user_sample import UserSample, sample_users
from raysys.training.validation import validation_of
from raysys.training.without_log import describe_catalogue
from raysys.training.worker import Worker
from raysys.users.directory import directory_of
from raysys.users.segment import Segment


class FittedModel(NamedTuple):
    """All of a model but what validation fits."""

    learned: Learned
    users: Segment  # this worker's
    sample: UserSample
    later: RecentLikes  # everyone's, after the cutoff of a split by time
    outcome: Outcome


def run_stages(plan: Plan) -> None:
    worker = join_run(plan)
    if not plan.users:
        return describe_catalogue(worker)
    was_validated = worker.group.first(plan.outcome.exists() and (plan.validation / files.SCORER).exists())
    if plan.validated and not was_validated:
        trial = fit_model(worker, plan.validated, plan.settings.train.epochs)
        _record(worker, validate(worker, trial, plan.validated))
        del trial
    if plan.final:
        _record(worker, fit_on_every_row(worker, plan.final))
    if worker.leads:
        complete_draft(worker)


def join_run(plan: Plan) -> Worker:
    if not (plan.pairs if plan.users else plan.work).exists():
        raise InputError(f"a worker's node cannot see {plan.work}; on a cluster, --out is on S3 or a shared mount")
    place = ray.train.get_context()
    group = Group(place.get_world_rank(), place.get_world_size())
    device = ray.train.torch.get_device() if plan.device == "cuda" else torch.device("cpu")
    worker = Worker.in_this_process(plan, group, device, Reporter(plan.progress if group.rank == 0 else None))
    worker.reach_verdicts()
    return worker


def fit_model(worker: Worker, fit: Fit, last_epoch: int) -> FittedModel:
    """Fit on the train rows, and write the draft. What is large goes as soon as no later stage needs it."""
    plan, group = worker.plan, worker.group
    release_memory()
    pairs = read_pairs(plan.pairs, worker.rows, fit.holdout)
    audience = train_audience_model(worker, fit, pairs, last_epoch)
    sample, in_time = sample_users(worker, pairs), read_log_in_time(worker, fit.holdout, pairs)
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

    segment, placed = open_users(worker), placement_folder(worker, items.vectors, backbone.items)
    audiences = fold_audiences(worker, segment, items.vectors, backbone, placed)
    meaning = encode_meaning(worker)
    catalogue, statistics = build_catalogue(worker, items, meaning, audiences, likes, backbone, in_time, placed)
    sequence = add_sequence_model(worker, fit, sample, catalogue)
    terms, slots = choose_profile_terms(worker, sample), Slots.of(likes.counts, shape_of(plan.settings).slots)
    next_likes = fit_next_likes(worker, sample, terms, slots, likes.counts)
    learned = Learned(plan.settings, catalogue, backbone.fold_in, next_likes, slots, terms, meaning.encoder, sequence)
    index_items(worker, learned)
    if worker.leads and fit is (plan.final or plan.validated):
        copy(items.weights, plan.draft / files.ENCODER)
        save_learned(learned, statistics, plan.draft)

    use = WorkerUse(users=len(worker.rows), user_state_bytes=user_bytes, peak_memory_bytes=peak_memory())
    outcome = Outcome(
        epochs=audience.epochs,
        best_epoch=best_epoch(audience.epochs),
        workers=group.everyone(use),
        cut_texts=items.cut,
        indexes=[figures for figures in group.everyone(index_figures) if figures],
    )
    return FittedModel(learned, segment, sample, in_time.later, outcome)


def validate(worker: Worker, trial: FittedModel, fit: Fit) -> Outcome:
    """Fit the scorer and any reranker on the validation rows, and score the test rows of raysys's own split."""
    plan, (learned, users, sample, later, outcome) = worker.plan, trial
    release_memory()
    validation = validation_of(worker, learned, users, sample, fit.holdout, later)
    recommender = Recommender(learned, validation.fit_scorer())
    if plan.settings.rerank.enabled:
        outcome.pools = fit_reranker(worker, recommender, validation, plan.validation / files.RERANKER)
    if fit.holdout.kind != "given":
        outcome.held_out = validation.results(recommender) | {"split": fit.holdout.kind}
    scorer = validation.final_scorer(recommender.scorer)
    if worker.leads:
        save_scorer(scorer, plan.validation)
    return outcome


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
    """Add the scorer and any reranker, of the validated fit or of the earlier model, and the figures on int8."""
    plan, previous = worker.plan, worker.previous
    if previous:
        save_scorer(previous.model.recommender.scorer, plan.draft)
    else:
        copy(plan.validation / files.SCORER, plan.draft / files.SCORER)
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
