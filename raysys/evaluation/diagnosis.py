"""Why one system's lists fail, if they do: the reranker paper's diagnostics, and a verdict on them."""

from typing import Any

import numpy as np

from raysys.evaluation.exposure import concentration
from raysys.evaluation.lists import Items, Lists, Truth
from raysys.evaluation.metrics import interval, list_metrics
from raysys.evaluation.statistics import compare, separation, spearman

MIN_USERS = 30  # fewer cannot show a collapse
CEILING = 0.8  # of popularity's recall at the same depth
SMALL_EFFECT = 0.2
WORST_CASES = 8


def diagnose(
    lists: Lists, popular: Lists, truth: Truth, items: Items, k: int, reranked: Lists | None = None
) -> dict[str, Any]:
    """`lists` beyond rank k count as the system's pool. `reranked` has a reranker's own scores, if it is apart."""
    hits, top, depth = truth.hits(lists), lists.rows[:, :k], lists.rows.shape[1]
    ours, theirs = truth.metrics(lists, k), truth.metrics(popular, k)
    best_order = list_metrics(np.sort(hits, axis=1)[:, ::-1][:, :k], truth.wanted, k)["ndcg"].mean()
    scored = {"ranking": lists} | ({"reranker": reranked} if reranked else {})
    found = {
        "k": k,
        "users": len(top),
        "depth": depth,
        "quality": {name: interval(values) for name, values in ours.items()},
        "versus_popularity": {name: compare(ours[name], theirs[name]) for name in ("hit_rate", "ndcg")},
        "recall_curves": {"these lists": truth.recall_curve(lists), "popularity": truth.recall_curve(popular)},
        "liked_at_rank": hits.sum(0).tolist(),
        "liked_unlisted": int(truth.wanted.sum() - hits.sum()),
        "ndcg_lost": {"retrieval": float(1 - best_order), "ranking": float(best_order - ours["ndcg"].mean())},
        "exposure": concentration(top, len(items.ids)) | {"cold_share": _cold_share(top, items)},
        "scores": {name: summary for name, it in scored.items() if (summary := _scores(it, truth, items))},
        "worst_cases": _worst_cases(top, hits[:, :k], items),
    }
    return found | {"flags": _flags(found)}


def _cold_share(top: np.ndarray, items: Items) -> float:
    return float((items.likes[top[top >= 0]] == 0).sum() / max(1, (top >= 0).sum()))


def _scores(lists: Lists, truth: Truth, items: Items) -> dict[str, Any] | None:
    listed, hits = lists.rows >= 0, truth.hits(lists)
    if lists.scores is None or not (summary := separation(lists.scores, hits, listed)):
        return None
    traits = {"text length": np.array(list(map(len, items.texts))), "popularity": items.likes}
    # A score is biased where it follows a trait more than the likes do.
    bias = {
        name: {
            "score": spearman(lists.scores[listed], trait[lists.rows[listed]]),
            "liked": spearman(hits[listed].astype(float), trait[lists.rows[listed]]),
        }
        for name, trait in traits.items()
    }
    return summary | {"bias": bias}


def _worst_cases(top: np.ndarray, hits: np.ndarray, items: Items) -> list[dict[str, Any]]:
    """The items that wasted the most places, against the system's own rate of hits."""
    shown, liked = (np.bincount(top[mask], minlength=len(items.ids)) for mask in (top >= 0, hits))
    waste = shown * hits.sum() / max(1, shown.sum()) - liked
    return [
        {
            "id": items.ids[row],
            "text": items.texts[row][:160],
            "characters": len(items.texts[row]),
            "training_likes": int(items.likes[row]),
            "shown": int(shown[row]),
            "liked": int(liked[row]),
        }
        for row in np.lexsort((-shown, -waste))[:WORST_CASES]
        if shown[row] and waste[row] >= 0
    ]


def _flags(found: dict[str, Any]) -> dict[str, str]:
    flags, exposure, users, depth = {}, found["exposure"], found["users"], found["depth"]
    if users >= MIN_USERS and (exposure["unique_first"] <= 3 or exposure["commonest_first_share"] > 0.5):
        flags["collapse"] = (
            f"Exposure has collapsed: {users:,} users get {exposure['unique_first']} distinct first items, "
            f"and one item is first for {exposure['commonest_first_share']:.0%} of them."
        )
    ours, theirs = (curve[-1] for curve in found["recall_curves"].values())
    if depth > found["k"] and ours < CEILING * theirs:
        flags["retrieval_ceiling"] = (
            f"Retrieval is a ceiling: the {depth} candidates hold {ours:.0%} of the likes, and the {depth} most "
            f"popular items hold {theirs:.0%}. No reranker can bring back the rest."
        )
    name, last = next(reversed(found["scores"].items()), ("", None))
    if last and depth > found["k"] and last["cohens_d"] < SMALL_EFFECT:
        flags["uninformative_reranker"] = (
            f"The {name}'s scores hardly tell liked candidates from the others (Cohen's d {last['cohens_d']:.2f})."
        )
    return flags


def against_popularity(comparison: dict[str, Any]) -> str:
    """A verb for a paired comparison, by its 95% interval."""
    difference, ratio = comparison["difference"], comparison["ratio"]
    verb = "beats" if difference["low"] > 0 else "loses to" if difference["high"] < 0 else "cannot be told apart from"
    return f"{verb} popularity" + (f" ({ratio:.2f} times its NDCG)" if ratio is not None else "")


def verdict(diagnosis: dict[str, Any]) -> list[str]:
    """Which stage loses the most, and what is flagged."""
    lost, depth = diagnosis["ndcg_lost"], diagnosis["depth"]
    stages = (
        f"{max(lost, key=lost.get).capitalize()} loses the most: of a perfect NDCG of 1, {lost['retrieval']:.2f} is "
        f"lost to likes that are not among the {depth} candidates, and {lost['ranking']:.2f} to the candidates' order."
        if depth > diagnosis["k"]
        else f"The lists end at rank {depth}; longer ones would show whether retrieval or ranking loses more."
    )
    return [
        stages,
        *(diagnosis["flags"].values() or ["No collapse, retrieval ceiling or uninformative score was found."]),
    ]
