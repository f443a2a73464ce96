"""Evaluating a saved model: on a log's held-out likes, on new users, or both."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from raysys.data.columns import ITEM, USER
from raysys.errors import InputError
from raysys.evaluation.audiences import audience_exposure, audience_precision
from raysys.evaluation.diagnosis import diagnose, explain
from raysys.evaluation.held_out import KNOWN, USERS_AT_ONCE, Likes, held_out, truth_of
from raysys.evaluation.lists import Items, Lists, Truth, most_liked
from raysys.evaluation.newcomers import evaluate_newcomers, group_with, newcomer_standings
from raysys.evaluation.protocol import score_users, summarise, summarise_pooled
from raysys.evaluation.verdict import Finding, standing, task_standings, verdict_of
from raysys.newcomers.ranker import DEPTH
from raysys.ranking.listing import Visitor
from raysys.ranking.ranker import top_k
from raysys.ranking.recommender import Recommender

if TYPE_CHECKING:
    from raysys.inference import Model
    from raysys.newcomers.reranker import Reranker

ITEM_K, USER_K = 20, 10  # the two papers' list lengths
DIAGNOSED_USERS = 2000


class NewUsers(NamedTuple):
    visitors: dict[str, Visitor]
    likes: Likes


@dataclass
class Evaluation:
    """What has been found so far."""

    model: "Model"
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
    model: "Model", recommender: Recommender, likes: Likes | None, new_users: NewUsers | None, k: int | None
) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The results, and those of each user. `recommender` is the model's, with any items that came after training."""
    found = Evaluation(model, recommender)
    if placed := len(Items.of(recommender.catalogue).ids) - len(model.catalogue):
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
        "model": model.name,
        **verdict_of(comparisons_first),
        "flags": sorted(found.flags),
        "notes": found.notes,
        **found.results,
        "audience_exposure": audience_exposure(model, recommender.catalogue, k),
        "training": [epoch.model_dump() for epoch in model.manifest.outcome.epochs],
    }
    return results, pd.concat(found.per_user, ignore_index=True) if found.per_user else None


def _add_new_users(found: Evaluation, new_users: NewUsers, k: int) -> None:
    recommender = found.recommender
    truth = truth_of(recommender.ranker, found.held_out(new_users.likes, "--truth"))
    if not truth.users:
        raise found.refusal("the truth table has no like that the model was not fitted on and can be scored on")
    visitors = [new_users.visitors.get(user, Visitor()) for user in truth.users]
    spread, reranker = found.model.settings.ranking.spread, _reranker(found)
    results, per_user = evaluate_newcomers(
        recommender, visitors, truth, Items.of(recommender.catalogue), k, spread, reranker
    )
    found.results["new_users"] = results
    found.per_user.append(per_user)
    found.findings += newcomer_standings(results)
    found.explain(results["diagnosis"], group_with(results["focus"]))


def _reranker(found: Evaluation) -> "Reranker | None":
    from raysys.newcomers.reranker import Reranker

    if found.model.reranker:
        return found.model.reranker
    try:
        return Reranker(found.model.settings, None)
    except InputError as error:
        found.notes.append(f"The cross-encoder baseline is left out: {error}")
        return None


def _add_table(found: Evaluation, likes: Likes, k: int) -> None:
    ranker, pairs = found.recommender.ranker, likes.pairs
    per_user = _score(found, truth_of(ranker, pairs), k)
    summary = summarise_pooled(per_user, k) if likes.from_split else summarise(per_user, k)
    found.results |= {"source": "table", **summary}
    found.per_user.append(per_user)
    found.findings += task_standings(summary)
    found.notes.insert(0, _what_was_scored(found, likes))

    # An unseen user can be in no audience, and gets everyone's list, which would pass for a collapse.
    judged = pairs if likes.from_split else pairs[pairs[KNOWN]]
    found.results["audience"] = audience = audience_precision(found.model, ranker.catalogue, judged, k)
    if audience:
        found.findings.append(standing("the audiences of cold items", audience["model_versus"], metric="precision"))
    if len(judged):
        found.results["diagnosis"] = diagnosis = _diagnose(found, truth_of(ranker, judged), k)
        found.explain(diagnosis, summary["group"])


def _what_was_scored(found: Evaluation, likes: Likes) -> str:
    pairs, catalogue = likes.pairs, found.recommender.catalogue
    sentences = [f"Scored {len(pairs):,} held-out likes of {pairs[USER].nunique():,} users."]
    if of_new_items := (catalogue.rows(pairs[ITEM].tolist()) >= catalogue.trained).sum():
        sentences.append(f"{of_new_items:,} of the likes are of new items.")
    if unseen := pairs.loc[~pairs[KNOWN], USER].nunique():
        place = "with the known ones, as test rows are" if likes.from_split else "apart from the known ones"
        sentences.append(f"Unseen users, who have no fitted like, are scored {place}: {unseen:,} of them.")
    return " ".join(sentences)


def _add_saved(found: Evaluation, saved: dict[str, Any]) -> None:
    found.results |= {"source": "saved", **saved}
    found.findings += task_standings(saved)
    split = saved["split"]
    found.notes.append(
        f"With no held-out likes of known users to score, these are the results saved in training, on a {split} split"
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
    model, recommender = found.model, found.recommender
    unlisted, frames = truth.wanted - np.diff(truth.likes.indptr), []
    for start in range(0, len(truth.users), USERS_AT_ONCE):
        part = slice(start, start + USERS_AT_ONCE)
        users = model.shard.look_up(list(truth.users[part]), len(recommender.catalogue))
        ids, spread = pd.Index(truth.users[part]), model.settings.ranking.spread
        frames.append(score_users(recommender, ids, users, truth.likes[part], unlisted[part], k, spread))
    return pd.concat(frames, ignore_index=True)


def _diagnose(found: Evaluation, truth: Truth, k: int) -> dict[str, Any]:
    model, ranker, depth = found.model, found.recommender.ranker, max(k, DEPTH)
    truth, items = truth.take(np.arange(len(truth.users))[:DIAGNOSED_USERS]), Items.of(ranker.catalogue)
    users = model.shard.look_up(list(truth.users), len(ranker.catalogue))
    parts = (users.take(batch) for batch in ranker.batches(users))
    # Not `depth`, which would reach into the catalogue's spare rows.
    longest = min(depth, len(items.ids))
    lists = Lists.of(
        [top_k(ranker.scores(part, model.settings.ranking.spread), ranker.allowed(part), longest) for part in parts]
    )
    return diagnose(lists, most_liked(items.likes, users.history, depth), truth, items, k)
