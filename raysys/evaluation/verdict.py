"""Where a system stands against the best of its baselines."""

from typing import Any, Literal, NotRequired, TypedDict

from raysys.evaluation.statistics import MIN_HITS, MIN_USERS, compare_summaries

Kind = Literal["win", "tie", "loss", "too_few", "warning", "remark"]
LABELS: dict[Kind, str] = {
    "win": "Win",
    "tie": "Tie",
    "loss": "LOSS",
    "too_few": "Too few",
    "warning": "Warning",
    "remark": "",
}
VERBS: dict[Kind, str] = {"loss": "loses to", "tie": "cannot be told apart from", "win": "beats"}  # worst first
KNOWN_USERS, UNSEEN_USERS, NEW_USERS = "known users", "unseen users", "new users"
ALL_USERS = "known and unseen users"
NEW_ON_COLD, SHOWN_LIKES = "new_users_on_cold_items", 3
ITEMS_OF_TASK = {"cold": "cold items", "warm": "warm items", "overall": "all items"}


class Finding(TypedDict):
    """One sentence of the verdict."""

    kind: Kind
    text: str
    group: NotRequired[str]  # whom a comparison is about
    baseline: NotRequired[str]  # the best one


def verdict_of(findings: list[Finding]) -> dict[str, Any]:
    return {"verdict": [finding["text"] for finding in findings], "findings": findings}


def outcome(comparison: dict[str, Any]) -> Kind:
    """By the 95% interval of the difference, which on little data is too narrow to trust."""
    if comparison["users"] < MIN_USERS or comparison["users_with_hits"] < MIN_HITS:
        return "too_few"
    difference = comparison["difference"]
    return "win" if difference["low"] > 0 else "loss" if difference["high"] < 0 else "tie"


def standing(
    group: str, versus: dict[str, dict[str, Any]], subject: str = "the model", metric: str = "NDCG"
) -> Finding:
    """`versus` has a comparison with each baseline. Only beating every one of them is a win."""
    # By difference and not by mean, since a slow baseline is compared on a sample of the users.
    best = min(versus, key=lambda name: versus[name]["difference"]["mean"])
    comparison, kind = versus[best], outcome(versus[best])
    figures = f"{metric} {comparison['ours']:.4f} against {comparison['theirs']:.4f}"
    rival = f"the best baseline, {_spoken(best)}"
    if kind == "too_few":
        counts = f"{comparison['users']:,} scored, {comparison['users_with_hits']:,} with a hit"
        text = f"there are too few data ({counts}) to tell whether {subject} beats {rival} ({figures})"
    else:
        ratio = f", {comparison['ratio']:.2f} times" if comparison["ratio"] else ""
        text = f"{subject} {VERBS[kind]} {rival} ({figures}{ratio})"
        if worse := _worse_outcome(kind, versus):
            kind, name = worse
            text += f", but {VERBS[kind]} {_spoken(name)}"
    return Finding(kind=kind, text=f"For {group}, {text}.", group=group, baseline=best)


def _worse_outcome(than: Kind, versus: dict[str, dict[str, Any]]) -> tuple[Kind, str] | None:
    """A narrower interval can show a loss to a baseline that is not the best."""
    kinds = list(VERBS)
    worse = ((kind, name) for kind in kinds[: kinds.index(than)] for name in versus if outcome(versus[name]) == kind)
    return next(worse, None)


def _spoken(name: str) -> str:
    return name.replace("_", " ")


def task_groups(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The tasks of a `summarise`, under the name of their users. Format 2 saved known and unseen users as one."""
    groups = {summary.get("group", ALL_USERS): summary.get("tasks", {})}
    if "unseen_users" in summary:
        groups[summary["unseen_users"]["group"]] = summary["unseen_users"]["tasks"]
    if NEW_ON_COLD in summary:
        groups[f"users as new, {SHOWN_LIKES} likes"] = {"cold": summary[NEW_ON_COLD]}
    return {users: tasks for users, tasks in groups.items() if tasks}


def task_standings(summary: dict[str, Any]) -> list[Finding]:
    """One for each group of users and each task of a `summarise`."""
    return [
        standing(f"{users} on {ITEMS_OF_TASK[name]}", task.get("model_versus") or _from_format_2(task))
        for users, tasks in task_groups(summary).items()
        for name, task in tasks.items()
    ]


def _from_format_2(task: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """It saved each system's means, and a paired comparison with popularity alone."""
    baselines = dict(task["systems"])
    model = baselines.pop("model")
    versus = {name: compare_summaries(model, scores, task["users"]) for name, scores in baselines.items()}
    versus["popularity"] |= task["versus_popularity"]
    return versus
