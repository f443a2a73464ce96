"""Evaluating a model on the tables that a user names."""

from typing import TYPE_CHECKING, Any

from raysys.config import Settings, TableName
from raysys.data.columns import USER
from raysys.data.interactions import SAMPLED, held_out_likes
from raysys.data.tables import Source
from raysys.errors import InputError, check_k
from raysys.evaluation.held_out import Likes
from raysys.evaluation.report import write_report
from raysys.evaluation.run import NewUsers, evaluate_model
from raysys.store.locations import Location, locate

if TYPE_CHECKING:
    from raysys.inference import Model


def evaluate_tables(
    model: "Model",
    interactions: Source | None,
    k: int | None,
    out: str | Location | None,
    *,
    users: Source | None,
    history: Source | None,
    truth: Source | None,
    items: Source | None,
) -> dict[str, Any]:
    check_k(1 if k is None else k)
    if truth is None and (users is not None or history is not None):
        raise InputError("--users and --history need --truth, the likes that came next")
    likes, new_users, sampled = None, None, [False, False]
    if interactions is not None:
        likes, sampled[0] = _likes(interactions, "interactions", model.reading)
    if truth is not None:
        coming, sampled[1] = _likes(truth, "truth", model.reading)
        profiles = dict.fromkeys(coming.pairs[USER], "")
        for part in [] if users is None else model.profiles(users):
            profiles |= {user: part[user] for user in part.keys() & profiles.keys()}
        new_users = NewUsers(model.visitors(profiles, history), coming)
    recommender = model.recommender if items is None else model.recommender_with(items)
    results, per_user = evaluate_model(model, recommender, likes, new_users, k)
    results["notes"] += [SAMPLED] * any(sampled)
    if out is not None:
        write_report(results, per_user, locate(out))
    return results


def _likes(source: Source, name: TableName, settings: Settings) -> tuple[Likes, bool]:
    """The flag says whether the table's users were sampled."""
    pairs, has_split, sampled = held_out_likes(source, name, settings)
    return Likes(pairs, has_split), sampled
