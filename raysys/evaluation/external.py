"""The diagnostics on a table of recommendations from any system."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from raysys.config import ReadSettings, Settings
from raysys.config.verbs import Evaluate
from raysys.data.batch import Batch
from raysys.data.cells import numbers
from raysys.data.columns import ITEM, RANK, SCORE, SPLIT, USER, WEIGHT
from raysys.data.interactions import SAMPLED, Split, held_out_likes, read_interactions
from raysys.data.items import ItemTexts, items_table, read_catalogue
from raysys.data.tables import Source, Table
from raysys.errors import InputError
from raysys.evaluation.diagnosis import diagnose, explain
from raysys.evaluation.external_baselines import compare_with_baselines
from raysys.evaluation.lists import Items, Lists, Truth, most_liked
from raysys.evaluation.report import write_report
from raysys.evaluation.verdict import Finding, standing, verdict_of
from raysys.platform.locations import locate

DEFAULT_K = 10
MAX_DEPTH = 1000


def evaluate_recommendations(arguments: Evaluate) -> dict[str, Any]:
    lists, truth, items = arguments.recommendations, arguments.truth, arguments.items
    if arguments.model is not None or lists is None or truth is None or items is None:
        raise InputError("pass either --model, or --recommendations with --truth and --items")
    options = arguments.read or ReadSettings()
    results, per_user = _evaluate_lists(lists, truth, items, arguments.interactions, arguments.k or DEFAULT_K, options)
    if arguments.out is not None:
        write_report(results, per_user, locate(arguments.out))
    return results


def _evaluate_lists(
    recommendations: Source, truth: Source, items: Source, interactions: Source | None, k: int, options: ReadSettings
) -> tuple[dict[str, Any], pd.DataFrame]:
    """`interactions`, which the system was trained on, give the baselines their likes."""
    settings = Settings(read=options)
    ids, texts = ItemTexts.of(read_catalogue([items_table(items, options)], None, text_required=False)[0])
    likes, _, sampled = held_out_likes(truth, "truth", settings)
    if likes.empty:
        raise InputError("the truth table has no held-out likes")
    users, catalogue = pd.Index(likes[USER].unique()), pd.Index(ids)
    judge = Truth(users.tolist(), _matrix(likes, users, catalogue), np.bincount(users.get_indexer(likes[USER])))
    table = Table(recommendations, "recommendations", [USER, ITEM], [RANK, SCORE], options=options)
    lists, notes = _read_lists(table, users, catalogue), [SAMPLED] * sampled
    if silent := int((lists.rows < 0).all(1).sum()):
        notes.append(f"{silent:,} of the truth's {len(users):,} users have no list, and score zero.")

    if interactions is None:
        counts, seen = judge.likes.sum(0), sparse.csr_array(judge.likes.shape)
        history = seen
        notes.append("Without --interactions, popularity is counted on the truth itself, which flatters that baseline.")
    else:
        rows = read_interactions(interactions, "interactions", settings)
        rows = rows[rows[SPLIT] == Split.TRAIN].drop_duplicates([USER, ITEM])
        liked = catalogue.get_indexer(rows.loc[rows[WEIGHT] > 0, ITEM])
        counts, seen = np.bincount(liked[liked >= 0], minlength=len(ids)), _matrix(rows, users, catalogue)
        history = _matrix(rows[rows[WEIGHT] > 0], users, catalogue)
    listed = Items(ids, texts, counts)
    found = diagnose(lists, most_liked(counts, seen, max(k, lists.rows.shape[1])), judge, listed, k)
    if interactions is None:
        found["exposure"]["cold_share"] = None

    metrics = judge.metrics(lists, k)
    versus = {"popularity": found["versus_popularity"]["ndcg"]}
    versus |= compare_with_baselines(metrics["ndcg"], judge, listed, seen, history, k)
    findings = [standing("the truth's users", versus, "the system"), *explain(found), *_unlisted(judge)]
    results = {"flags": list(found["flags"]), "system_versus": versus, "diagnosis": found, "notes": notes}
    return verdict_of(findings) | results, pd.DataFrame({USER: users, "task": "overall", "system": "given", **metrics})


def _unlisted(truth: Truth) -> list[Finding]:
    missing = truth.wanted.sum() - truth.likes.nnz
    text = (
        f"{missing:,} of the truth's {truth.wanted.sum():,} likes are of items that --items lacks, and count as misses."
    )
    return [Finding(kind="warning", text=text)] if missing else []


def _matrix(rows: pd.DataFrame, users: pd.Index, items: pd.Index) -> sparse.csr_array:
    user, item = users.get_indexer(rows[USER]), items.get_indexer(rows[ITEM])
    known = (user >= 0) & (item >= 0)
    return sparse.csr_array((np.ones(known.sum()), (user[known], item[known])), (len(users), len(items)))


def _read_lists(table: Table, users: pd.Index, items: pd.Index) -> Lists:
    """Ordered by `rank`, or by `score` if there is no rank."""

    def judged(batch: Batch) -> pd.DataFrame:
        if RANK not in batch.frame and SCORE not in batch.frame:
            raise InputError(f"{batch.origin}: recommendations need a rank or a score column")
        frame = batch.frame.assign(**{name: numbers(batch, name) for name in (RANK, SCORE) if name in batch.frame})
        batch.refuse(frame.drop(columns=[USER, ITEM]).isna().any(axis=1), "a rank or score is empty")
        batch.refuse(~frame[ITEM].isin(items), "item {} is not in the items table", frame[ITEM])
        if RANK in frame:
            is_no_rank = (frame[RANK] < 1) | (frame[RANK] % 1 > 0)
            batch.refuse(is_no_rank, "rank {} is not a whole number from 1", batch.frame[RANK])
        return frame[frame[USER].isin(users)]

    rows = pd.concat(table.checked(judged), ignore_index=True)
    if rows.empty:
        raise InputError(f"{table.origin}: none of its users is in the truth table")
    if RANK not in rows:
        rows[RANK] = rows.groupby(USER)[SCORE].rank(method="first", ascending=False)
    for column in (ITEM, RANK):
        if (repeated := rows.duplicated([USER, column])).any():
            raise InputError(f"{table.origin}: the list of user {rows[USER][repeated.idxmax()]!r} repeats its {column}")
    rows = rows[rows[RANK] <= MAX_DEPTH]
    places = users.get_indexer(rows[USER]), rows[RANK].to_numpy(int) - 1
    listed = np.full((len(users), places[1].max(initial=0) + 1), -1)
    listed[places] = items.get_indexer(rows[ITEM])
    if SCORE not in rows:
        return Lists(listed)
    scores = np.full(listed.shape, -np.inf)
    scores[places] = rows[SCORE]
    return Lists(listed, scores)
