"""Evaluating a model on the tables that a user names."""

from typing import Any

from raysys.config.verbs import Scoring
from raysys.data.columns import USER
from raysys.data.interactions import SAMPLED, HeldOut, held_out_likes
from raysys.errors import InputError
from raysys.evaluation.held_out import Likes
from raysys.evaluation.report import write_report
from raysys.evaluation.run import NewUsers, evaluate_model
from raysys.model.later_items import recommender_after, updates_from
from raysys.model.loaded import LoadedModel
from raysys.platform.locations import locate


def evaluate_tables(model: LoadedModel, arguments: Scoring) -> dict[str, Any]:
    if arguments.truth is None and (arguments.users is not None or arguments.history is not None):
        raise InputError("--users and --history need --truth, the likes that came next")
    settings = model.tables.settings
    log = None if arguments.interactions is None else held_out_likes(arguments.interactions, "interactions", settings)
    truth = None if arguments.truth is None else held_out_likes(arguments.truth, "truth", settings)
    likes = Likes(log.pairs, log.has_split) if log else None
    new_users = _new_users(model, arguments, truth) if truth else None
    recommender = recommender_after(model, updates_from(model, arguments.items))

    results, per_user = evaluate_model(model, recommender, likes, new_users, arguments.k)
    if any(table and table.is_sample for table in (log, truth)):
        results["notes"].append(SAMPLED)
    if arguments.out is not None:
        write_report(results, per_user, locate(arguments.out))
    return results


def _new_users(model: LoadedModel, arguments: Scoring, truth: HeldOut) -> NewUsers:
    judged, profiles = set(truth.pairs[USER]), dict[str, str]()
    for batch in [] if arguments.users is None else model.tables.profiles(arguments.users):
        profiles |= {user: batch[user] for user in batch.keys() & judged}
    return NewUsers(profiles, model.tables.events(arguments.history), Likes(truth.pairs, truth.has_split))
