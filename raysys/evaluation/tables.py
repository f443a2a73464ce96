"""Evaluating a model on the tables that a user names."""

from typing import Any

from raysys.config.verbs import Scoring
from raysys.data.columns import TIME, USER
from raysys.data.history import UsersEvents
from raysys.data.interactions import SAMPLED, HeldOut, held_out_likes, read_history
from raysys.errors import InputError
from raysys.evaluation.held_out import LaterEvents, Likes, unfitted, unfitted_period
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
    likes = _likes(model, arguments, log) if log else None
    new_users = _new_users(model, arguments, truth) if truth else None
    recommender = recommender_after(model, updates_from(model, arguments.items))

    results, per_user = evaluate_model(model, recommender, likes, new_users, arguments.k)
    if any(table and table.is_sample for table in (log, truth)):
        results["notes"].append(SAMPLED)
    if arguments.out is not None:
        write_report(results, per_user, locate(arguments.out))
    return results


def _likes(model: LoadedModel, arguments: Scoring, log: HeldOut) -> Likes:
    """A log that goes on after the model's is replayed, unless most of its unseen likes are from before."""
    pairs, period = log.pairs, None if log.has_split else unfitted_period(model)
    if period is None or arguments.interactions is None:
        return Likes(pairs, log.has_split)
    is_later, earlier = pairs[TIME] >= period[1], pairs[~(pairs[TIME] >= period[0])]
    if is_later.sum() <= len(unfitted(model, earlier)):
        return Likes(pairs, False)
    events = read_history(arguments.interactions, model.tables.settings, "interactions", since=period[0])
    return Likes(pairs[is_later], False, LaterEvents(events, *period))


def _new_users(model: LoadedModel, arguments: Scoring, truth: HeldOut) -> NewUsers:
    judged, profiles = set(truth.pairs[USER]), dict[str, str]()
    for batch in [] if arguments.users is None else model.tables.profiles(arguments.users):
        profiles |= {user: batch[user] for user in batch.keys() & judged}
    events = UsersEvents(model.tables.events(arguments.history))
    return NewUsers(profiles, events, Likes(truth.pairs, truth.has_split))
