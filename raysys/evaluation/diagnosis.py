"""Why one system's lists fail, if they do: the reranker paper's diagnostics, and what they show."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from raysys.evaluation.exposure import concentration
from raysys.evaluation.lists import Items, Lists, Truth
from raysys.evaluation.metrics import interval, list_metrics
from raysys.evaluation.statistics import MIN_HITS, MIN_USERS, compare, separation, spearman
from raysys.evaluation.verdict import Finding

FEW_LISTS = 3  # all users' items would fit in so many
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
        "liked_among_popular": int(truth.hits(popular).sum()),
        "ndcg_lost": {"retrieval": float(1 - best_order), "ranking": float(best_order - ours["ndcg"].mean())},
        "exposure": concentration(top, len(items.ids)) | {"cold_share": _cold_share(top, items)},
        "scores": {name: summary for name, it in scored.items() if (summary := _scores(it, truth, items))},
        "worst_cases": _worst_cases(top, hits[:, :k], items),
    }
    checked = [name for name, check in CHECKS.items() if _enough_users(found) and check.can_tell(found)]
    flags = {name: text for name in checked if (text := CHECKS[name].sentence(found))}
    return found | {"checked": checked, "flags": flags}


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


def _enough_users(found: dict[str, Any]) -> bool:
    return bool(found["exposure"]["lists"] >= MIN_USERS)


def _collapse(found: dict[str, Any]) -> str | None:
    exposure = found["exposure"]
    reached, overlap = exposure["reached"], exposure["overlap"]
    opening = f"Exposure has collapsed: {exposure['lists']:,} users get"
    # In a small catalogue even random lists overlap, and reach few items.
    by_chance = exposure["length"] / exposure["size"]
    few_items = reached <= min(FEW_LISTS * exposure["length"], exposure["size"] / 2)
    if few_items or overlap - by_chance > (1 - by_chance) / 2:
        return f"{opening} {reached:,} distinct items in all, and two users' lists share {overlap:.0%} of their items."
    if exposure["unique_first"] <= FEW_LISTS or exposure["commonest_first_share"] > 0.5:
        return (
            f"{opening} {exposure['unique_first']} distinct first items, "
            f"and one item is first for {exposure['commonest_first_share']:.0%} of them."
        )
    return None


def _has_pool(found: dict[str, Any]) -> bool:
    return bool(found["depth"] > found["k"])


def _can_tell_ceiling(found: dict[str, Any]) -> bool:
    return _has_pool(found) and max(sum(found["liked_at_rank"]), found["liked_among_popular"]) >= MIN_HITS


def _ceiling(found: dict[str, Any]) -> str | None:
    ours, theirs = (curve[-1] for curve in found["recall_curves"].values())
    if ours >= CEILING * theirs:
        return None
    return (
        f"Retrieval is a ceiling: the {found['depth']} candidates hold {ours:.0%} of the likes, and the "
        f"{found['depth']} most popular items hold {theirs:.0%}. No reranker can bring back the rest."
    )


def _can_tell_scores(found: dict[str, Any]) -> bool:
    return _has_pool(found) and bool(found["scores"]) and sum(found["liked_at_rank"]) >= MIN_HITS


def _uninformative(found: dict[str, Any]) -> str | None:
    name, last = list(found["scores"].items())[-1]
    if last["cohens_d"] >= SMALL_EFFECT:
        return None
    return f"The {name}'s scores hardly tell liked candidates from the others (Cohen's d {last['cohens_d']:.2f})."


class Check(NamedTuple):
    fault: str
    can_tell: Callable[[dict[str, Any]], bool]
    sentence: Callable[[dict[str, Any]], str | None]  # if the fault is there


CHECKS = {
    "collapse": Check("collapse", lambda found: True, _collapse),
    "retrieval_ceiling": Check("retrieval ceiling", _can_tell_ceiling, _ceiling),
    "uninformative_reranker": Check("uninformative score", _can_tell_scores, _uninformative),
}


def explain(diagnosis: dict[str, Any]) -> list[Finding]:
    """Which stage loses the most, and what is flagged. Only what could be checked is said to be absent."""
    if not _enough_users(diagnosis):
        text = (
            f"Too few users have a list ({diagnosis['exposure']['lists']}, and it takes {MIN_USERS}) to tell whether "
            "exposure has collapsed, or which stage loses more."
        )
        return [Finding(kind="too_few", text=text)]
    flagged = [Finding(kind="warning", text=text) for text in diagnosis["flags"].values()]
    *others, last = (CHECKS[name].fault for name in diagnosis["checked"])
    absent = f"{', '.join(others)} or {last}" if others else last
    return [
        Finding(kind="remark", text=_stages(diagnosis)),
        *(flagged or [Finding(kind="remark", text=f"No {absent} was found.")]),
    ]


def _stages(diagnosis: dict[str, Any]) -> str:
    lost, depth = diagnosis["ndcg_lost"], diagnosis["depth"]
    if not _has_pool(diagnosis):
        return f"The lists end at rank {depth}; longer ones would show whether retrieval or ranking loses more."
    return (
        f"{max(lost, key=lost.get).capitalize()} loses the most: of a perfect NDCG of 1, {lost['retrieval']:.2f} is "
        f"lost to likes that are not among the {depth} candidates, and {lost['ranking']:.2f} to the candidates' order."
    )
