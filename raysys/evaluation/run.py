"""Evaluating a saved model: on a log's held-out likes, on new users, or both."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from raysys.config.verbs import ListOptions
from raysys.data.columns import ITEM, USER
from raysys.data.history import UsersEvents
from raysys.errors import InputError
from raysys.evaluation.audiences import audience_exposure, audience_precision
from raysys.evaluation.diagnosis import diagnose, explain
from raysys.evaluation.held_out import KNOWN, USERS_AT_ONCE, LaterEvents, Likes, held_out, truth_of
from raysys.evaluation.lists import DEPTH, Items, Lists, Truth, most_liked
from raysys.evaluation.new_on_cold import score_as_new, summarise_as_new
from raysys.evaluation.new_users import evaluate_new_users, group_with, new_user_standings
from raysys.evaluation.protocol import score_users, summarise, summarise_pooled
from raysys.evaluation.replay import Replay
from raysys.evaluation.replayed import WINDOWS, by_user, score_windows
from raysys.evaluation.verdict import Finding, standing, task_standings, verdict_of
from raysys.model.loaded import LoadedModel
from raysys.platform.ranges import slices
from raysys.recommend.context import UserContext
from raysys.recommend.recommender import Recommender
from raysys.users.fitted import FittedUsers

if TYPE_CHECKING:
    from raysys.recommend.reranker import Reranker

ITEM_K, USER_K = 20, 10  # the two papers' list lengths
DIAGNOSED_USERS = 2000
USERS_A_WINDOW = 200


class NewUsers(NamedTuple):
    profiles: dict[str, str]
    events: UsersEvents
    likes: Likes


@dataclass
class Evaluation:
    """What has been found so far."""

    model: LoadedModel
    recommender: Recommender
    results: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    flags: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    per_user: list[pd.DataFrame] = field(default_factory=list)

    def held_out(self, given: Likes, table: str) -> pd.DataFrame:
        found = held_out(self.model, self.recommender.catalogue, given, table)
        self.notes += found.notes
        self.findings += found.warnings
        return found.likes

    def as_fitted(self, ids: list[str]) -> UserContext:
        return UserContext.of(self.recommender.learned, self.model.shard.look_up(ids))

    def explain(self, diagnosis: dict[str, Any], group: str) -> None:
        self.findings += [
            Finding(kind=it["kind"], text=f"{group.capitalize()}: {it['text']}") for it in explain(diagnosis)
        ]
        self.flags |= set(diagnosis["flags"])

    def refusal(self, message: str) -> InputError:
        """With what was left out, which may be the cause."""
        causes = [finding["text"] for finding in self.findings] + self.notes
        return InputError(". ".join([message, " ".join(causes)]) if causes else message)


def evaluate_model(
    model: LoadedModel, recommender: Recommender, likes: Likes | None, new_users: NewUsers | None, k: int | None
) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The results, and those of each user. `recommender` is the model's, with any items that came after training."""
    found = Evaluation(model, recommender)
    if placed := len(recommender.catalogue) - len(model.catalogue):
        found.notes.append(f"Placed {placed:,} new items from --items, which count as cold.")
    if new_users:
        _add_new_users(found, new_users, k or USER_K)

    k, saved = k or ITEM_K, model.manifest.outcome.held_out
    if likes and len(pairs := found.held_out(likes, "--interactions")):
        _add_table(found, likes._replace(pairs=pairs), k)
    elif saved and saved["k"] == k:
        _add_saved(found, saved)
    elif not new_users:
        other_k = f" (the saved results are for k={saved['k']})" if saved else ""
        raise found.refusal(
            f"nothing to score{other_k}: pass --interactions with test rows, or with likes that the model has not seen"
        )

    comparisons_first = sorted(found.findings, key=lambda finding: "baseline" not in finding)
    results = {
        "model": model.manifest.name,
        **verdict_of(comparisons_first),
        "flags": sorted(found.flags),
        "notes": found.notes,
        **found.results,
        "audience_exposure": audience_exposure(model, recommender.catalogue, k) if model.manifest.users else None,
        "signals": recommender.scorer.signals,
        "training": [epoch.model_dump() for epoch in model.manifest.outcome.epochs],
    }
    return results, pd.concat(found.per_user, ignore_index=True) if found.per_user else None


def _add_new_users(found: Evaluation, new_users: NewUsers, k: int) -> None:
    recommender = found.recommender
    truth = truth_of(recommender.catalogue, found.held_out(new_users.likes, "--truth"))
    if not truth.users:
        raise found.refusal("the truth table has no like that the model was not fitted on and can be scored on")
    profiles = [new_users.profiles.get(user, "") for user in truth.users]
    events = new_users.events.of(truth.users)
    results, per_user = evaluate_new_users(recommender, profiles, events, truth, k, _reranker(found))
    found.results["new_users"] = results
    found.per_user.append(per_user)
    found.findings += new_user_standings(results)
    found.explain(results["diagnosis"], group_with(results["focus"]))


def _reranker(found: Evaluation) -> Reranker | None:
    from raysys.recommend.reranker import Reranker

    if found.model.reranker:
        return found.model.reranker
    try:
        return Reranker(found.model.settings, None, found.model.device)
    except InputError as error:
        found.notes.append(f"The cross-encoder baseline is left out: {error}")
        return None


def _add_table(found: Evaluation, likes: Likes, k: int) -> None:
    catalogue, pairs = found.recommender.catalogue, likes.pairs
    truth = truth_of(catalogue, pairs)
    per_user = _replay(found, likes.later, k) if likes.later else _score(found, truth, k)
    summary = summarise_pooled(per_user, k) if likes.from_split else summarise(per_user, k)
    summary |= _as_new(found, truth, k)
    found.results |= {"source": "table", "replayed": likes.later is not None, **summary}
    found.per_user.append(per_user)
    found.findings += task_standings(summary)
    found.notes.insert(0, _what_was_scored(found, likes))

    # An unseen user can be in no audience, and gets everyone's list, which would pass for a collapse.
    judged = pairs if likes.from_split else pairs[pairs[KNOWN]]
    found.results["audience"] = audience = audience_precision(found.model, catalogue, judged, k)
    if audience:
        found.findings.append(standing("the audiences of cold items", audience["model_versus"], metric="precision"))
    if len(judged):
        found.results["diagnosis"] = diagnosis = _diagnose(found, truth_of(catalogue, judged), k)
        found.explain(diagnosis, summary["group"])


def _as_new(found: Evaluation, truth: Truth, k: int) -> dict[str, Any]:
    truth = truth.take(np.arange(len(truth.users))[:USERS_AT_ONCE])
    return summarise_as_new(score_as_new(found.recommender, found.as_fitted(truth.users), truth.likes, k))


def _what_was_scored(found: Evaluation, likes: Likes) -> str:
    pairs, catalogue = likes.pairs, found.recommender.catalogue
    verb = "Scored" if likes.later is None else "Replayed, in order of time, a period with"
    sentences = [f"{verb} {len(pairs):,} held-out likes of {pairs[USER].nunique():,} users."]
    if of_new_items := (catalogue.rows(pairs[ITEM].tolist()) >= len(catalogue.trained)).sum():
        sentences.append(f"{of_new_items:,} of the likes are of new items.")
    if unseen := pairs.loc[~pairs[KNOWN], USER].nunique():
        place = "with the known ones, as test rows are" if likes.from_split else "apart from the known ones"
        sentences.append(f"Unseen users, who have no fitted like, are scored {place}: {unseen:,} of them.")
    return " ".join(sentences)


def _add_saved(found: Evaluation, saved: dict[str, Any]) -> None:
    found.results |= {"source": "saved", "replayed": False, **saved}
    found.findings += task_standings(saved)
    where = "a replay of the log's end" if saved.get("replayed") else f"a split by {saved['split']}"
    where = "a random split" if saved["split"] == "random" else where
    found.notes.append(
        f"With no held-out likes of known users to score, these are the results saved in training, on {where}"
        + (", before the final fit on every row." if found.model.settings.data.refit else ".")
    )
    if "group" not in saved:
        found.notes.append(
            "An earlier release saved them, with a paired comparison for popularity alone. The other baselines are "
            "compared by their separate intervals, which show fewer differences."
        )
    if found.model.manifest.imported_backbone:
        found.notes.append("If the imported embeddings were fitted on the held-out rows, the results are too good.")


def _score(found: Evaluation, truth: Truth, k: int) -> pd.DataFrame:
    unlisted, frames = truth.wanted - np.diff(truth.likes.indptr), []
    for batch in slices(len(truth.users), USERS_AT_ONCE):
        ids = truth.users[batch]
        users = found.as_fitted(ids)
        frames.append(score_users(found.recommender, pd.Index(ids), users, truth.likes[batch], unlisted[batch], k))
    return pd.concat(frames, ignore_index=True)


def _replay(found: Evaluation, later: LaterEvents, k: int) -> pd.DataFrame:
    learned, catalogue = found.recommender.learned, found.recommender.catalogue
    user, ids = pd.factorize(later.events.user)
    events = catalogue.by_row(later.events._replace(user=user))

    def look_up(users: np.ndarray) -> FittedUsers:
        fitted = found.model.shard.look_up(ids[users].tolist())
        return fitted._replace(events=fitted.events.before(later.since))

    replay = Replay(learned, catalogue.likes_among(later.events), events, look_up)
    windows = replay.windows((later.scored_from, np.inf), WINDOWS, USERS_A_WINDOW)
    return by_user(score_windows(found.recommender, windows, pd.Index(ids), k))


def _diagnose(found: Evaluation, truth: Truth, k: int) -> dict[str, Any]:
    catalogue, depth = found.recommender.catalogue, max(k, DEPTH)
    truth, items = truth.take(np.arange(len(truth.users))[:DIAGNOSED_USERS]), Items.of(catalogue)
    users = found.as_fitted(truth.users)
    lists = Lists.of([found.recommender.rank(users, ListOptions(depth), catalogue.available)])
    return diagnose(lists, most_liked(items.likes, users.history, depth), truth, items, k)
