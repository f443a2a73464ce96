"""Results as text, as metrics.json and as a page that needs no network."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd


def headline(results: dict[str, Any]) -> str:
    """Recall and NDCG of each system on each task, as aligned text."""
    k, tasks = results["k"], results["tasks"]
    lines = [f"{f'Recall@{k} / NDCG@{k}':<24}" + "".join(f"{task:>18}" for task in tasks)]
    for system in next(iter(tasks.values()), {}).get("systems", {}):
        scores = (task["systems"][system] for task in tasks.values())
        cells = (f"{score['recall']['mean']:.4f} / {score['ndcg']['mean']:.4f}" for score in scores)
        lines.append(f"{system:<24}" + "".join(f"{cell:>18}" for cell in cells))
    if audience := results.get("audience"):
        lines.append(
            f"Audience precision@{k} over {audience['items']:,} cold items: {audience['model']['mean']:.4f} "
            f"(the most active users: {audience['most_active']['mean']:.4f})"
        )
    return "\n".join(lines + results.get("notes", []))


def write_report(results: dict[str, Any], per_user: pd.DataFrame | None, folder: Path) -> None:
    from jinja2 import Environment

    folder.mkdir(parents=True, exist_ok=True)
    template = (files("raysys.evaluation") / "report.html").read_text(encoding="utf-8")
    (folder / "report.html").write_text(Environment(autoescape=True).from_string(template).render(results), "utf-8")
    (folder / "metrics.json").write_text(json.dumps(results, indent=1))
    (folder / "users.parquet").unlink(missing_ok=True)
    if per_user is not None:
        per_user.to_parquet(folder / "users.parquet", index=False)
