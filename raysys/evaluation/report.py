"""Results as text, as metrics.json and as a page that needs no network."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd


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


def write_report(results: dict[str, Any], per_user: pd.DataFrame | None, folder: Path) -> None:
    from jinja2 import Environment

    from raysys.evaluation import plots

    folder.mkdir(parents=True, exist_ok=True)
    template = (files("raysys.evaluation") / "report.html").read_text(encoding="utf-8")
    (folder / "report.html").write_text(
        Environment(autoescape=True).from_string(template).render(results, plots=plots), "utf-8"
    )
    (folder / "metrics.json").write_text(json.dumps(results, indent=1))
    (folder / "users.parquet").unlink(missing_ok=True)
    if per_user is not None:
        per_user.to_parquet(folder / "users.parquet", index=False)
