"""Results as text, as metrics.json and as a page that needs no network."""

import json
from importlib.resources import files
from typing import Any

import pandas as pd

from raysys.store.locations import Location, drafted, remove, write_whole


def _table(title: str, columns: dict[str, Any], first: str) -> list[str]:
    """A line for each system, with `first` and NDCG in each column."""
    lines = [f"{title:<24}" + "".join(f"{name:>18}" for name in columns)]
    for system in next(iter(columns.values()))["systems"]:
        scores = (column["systems"][system] for column in columns.values())
        cells = (f"{score[first]['mean']:.4f} / {score['ndcg']['mean']:.4f}" for score in scores)
        lines.append(f"{system:<24}" + "".join(f"{cell:>18}" for cell in cells))
    return lines


def headline(results: dict[str, Any]) -> str:
    """The main figures and the verdict, as aligned text."""
    k, lines = results.get("k"), []
    if new := results.get("new_users"):
        columns = {f"{count} likes": it for count, it in new["by_history"].items()}
        lines += _table(f"Hit@{new['k']} / NDCG@{new['k']}", columns, "hit_rate")
    if results.get("tasks"):
        lines += _table(f"Recall@{k} / NDCG@{k}", results["tasks"], "recall")
    if audience := results.get("audience"):
        lines.append(
            f"Audience precision@{k} over {audience['items']:,} cold items: {audience['model']['mean']:.4f} "
            f"(the most active users: {audience['most_active']['mean']:.4f})"
        )
    return "\n".join(lines + results.get("verdict", []) + results.get("notes", []))


def write_report(results: dict[str, Any], per_user: pd.DataFrame | None, folder: Location) -> None:
    from jinja2 import Environment

    from raysys.evaluation import plots

    template = (files("raysys.evaluation") / "report.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True).from_string(template).render(results, plots=plots)
    write_whole(folder / "report.html", page.encode())
    write_whole(folder / "metrics.json", json.dumps(results, indent=1).encode())
    remove(folder / "users.parquet")
    if per_user is not None:
        with drafted(folder / "users.parquet") as draft:
            per_user.to_parquet(draft, index=False)
