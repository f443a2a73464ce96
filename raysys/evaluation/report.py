"""Results as text, as metrics.json and as a page that needs no network."""

import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import pandas as pd

from raysys.evaluation.verdict import ITEMS_OF_TASK, LABELS, outcome, task_groups, task_standings
from raysys.platform.locations import Location, drafted, remove, write_whole


def _table(title: str, columns: dict[str, Any], first: str) -> list[str]:
    """A line for each system, with `first` and NDCG in each column."""
    lines = [_row(title, columns)]
    for system in next(iter(columns.values()))["systems"]:
        scores = (column["systems"][system] for column in columns.values())
        lines.append(_row(system, (f"{score[first]['mean']:.4f} / {score['ndcg']['mean']:.4f}" for score in scores)))
    return lines


def _row(name: str, cells: Iterable[str]) -> str:
    return f"{name:<24}" + "".join(f"{cell:>18}" for cell in cells)


def headline(results: dict[str, Any]) -> str:
    """The main figures and the verdict, as aligned text. `results` may be just a `summarise`."""
    k, lines = results.get("k"), []
    if new := results.get("new_users"):
        columns = {f"{count} likes": it for count, it in new["by_history"].items()}
        lines.append(f"New users: {new['users']:,}")
        lines += _table(f"Hit@{new['k']} / NDCG@{new['k']}", columns, "hit_rate")
    for users, tasks in task_groups(results).items():
        lines.append(_row(users.capitalize(), (f"{task['users']:,}" for task in tasks.values())))
        lines += _table(f"Recall@{k} / NDCG@{k}", tasks, "recall")
    if audience := results.get("audience"):
        lines.append(
            f"Audience precision@{k} over {audience['items']:,} cold items: {audience['model']['mean']:.4f} "
            f"(the most active users: {audience['most_active']['mean']:.4f})"
        )
    findings = results.get("findings") or task_standings(results)
    lines += [f"{LABELS[finding['kind']]:<9}{finding['text']}" for finding in findings]
    return "\n".join(lines + results.get("notes", []))


def write_report(results: dict[str, Any], per_user: pd.DataFrame | None, folder: Location) -> None:
    from jinja2 import Environment

    from raysys.evaluation import plots

    template = (files("raysys.evaluation") / "report.html").read_text(encoding="utf-8")
    words = {"labels": LABELS, "outcome": outcome, "items_of_task": ITEMS_OF_TASK, "groups": task_groups(results)}
    page = Environment(autoescape=True).from_string(template).render(results, plots=plots, **words)
    write_whole(folder / "report.html", page.encode())
    write_whole(folder / "metrics.json", json.dumps(results, indent=1).encode())
    remove(folder / "users.parquet")
    if per_user is not None:
        with drafted(folder / "users.parquet") as draft:
            per_user.to_parquet(draft, index=False)
