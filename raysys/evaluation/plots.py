"""The report's plots, as inline SVG. No text of a user's ever enters one."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = 10  # in matplotlib's cycle

Drawing = Callable[[Axes], object]


def figure(*panels: tuple[str, str, Drawing]) -> Markup:
    """Panels side by side, each given as its x label, its y label and what draws it."""
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    ):
        page = Figure(figsize=(4.7 * len(panels), 3.1), layout="constrained")
        for axes, (across, up, draw) in zip(page.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            draw(axes)
            axes.set(xlabel=across, ylabel=up)
            if labels := axes.get_legend_handles_labels()[1]:
                axes.legend(fontsize=8, framealpha=0.7, ncols=1 + len(labels) // COLOURS)
        page.savefig(svg := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])


def lines(series: dict[str, tuple[Any, Any]], log: bool = False) -> Drawing:
    def draw(axes: Axes) -> None:
        for number, (name, (across, up)) in enumerate(series.items()):
            style = ("o" if len(up) < 25 else "") + ("-" if number < COLOURS else "--")
            axes.plot(across, up, style, label=name.replace("_", " "), markersize=4)
        axes.set_xscale("log" if log else "linear")

    return draw


def by_history(new_users: dict[str, Any]) -> Markup:
    counts, results = (
        list(map(int, new_users["by_history"])),
        [it["systems"] for it in new_users["by_history"].values()],
    )

    def panel(metric: str, label: str) -> tuple[str, str, Drawing]:
        series = {name: (counts, [systems[name][metric]["mean"] for systems in results]) for name in results[0]}
        return "Likes known", f"{label}@{new_users['k']}", lines(series)

    return figure(panel("hit_rate", "Hit rate"), panel("ndcg", "NDCG"))


def retrieval(diagnosis: dict[str, Any], retrievers: dict[str, list[float]] | None) -> Markup:
    curves = {name: (range(1, len(it) + 1), it) for name, it in (retrievers or diagnosis["recall_curves"]).items()}
    found = diagnosis["liked_at_rank"]
    return figure(
        ("K", "Recall@K", lines(curves)),
        (
            "Rank",
            "Held-out likes at that rank",
            lambda axes: axes.stairs(found, np.arange(len(found) + 1) + 0.5, fill=True),
        ),
    )


def exposure(shares: dict[str, Any], of: str) -> Markup:
    curve = shares["curve"]
    even = curve["counts"], np.array(curve["counts"]) / shares["size"]
    series = {"found": (curve["counts"], curve["shares"]), "an even spread": even}
    return figure((f"Most listed {of}", "Share of all places", lines(series, log=True)))


def scores(summary: dict[str, Any]) -> Markup:
    def histograms(axes: Axes) -> None:
        for name in ("liked", "others"):
            axes.stairs(summary[name], summary["edges"], label=name, fill=True, alpha=0.55)

    reliability = {"tenths of the candidates": (summary["score_by_bin"], summary["liked_by_bin"])}
    if summary["calibration_error"] is not None:
        reliability["calibrated"] = (summary["score_by_bin"],) * 2
    return figure(
        ("Score, standardised in each list", "Share", histograms), ("Score", "Share liked", lines(reliability))
    )


def spread(rows: list[dict[str, float]], k: int) -> Markup:
    def draw(axes: Axes) -> None:
        lines({"": ([row["gini"] for row in rows], [row["ndcg"] for row in rows])})(axes)
        for row in rows:
            axes.annotate(f" {row['spread']:g}", (row["gini"], row["ndcg"]), va="top")

    return figure(("Gini over the catalogue, at each ranking.spread", f"NDCG@{k}", draw))


def pools(rows: list[dict[str, float]], k: int) -> Markup:
    def over_pools(**names: str) -> Drawing:
        return lines(
            {label: ([row["pool"] for row in rows], [row[key] for row in rows]) for key, label in names.items()}
        )

    return figure(
        ("Pool", f"NDCG@{k}", over_pools(alone="cross-encoder alone", blended="the model's blend")),
        ("Pool", "Milliseconds a user", over_pools(milliseconds="")),
    )


def training(epochs: list[dict[str, float]]) -> Markup:
    numbers = [epoch["epoch"] for epoch in epochs]
    series = {name: (numbers, [epoch[f"{name}_loss"] for epoch in epochs]) for name in ("train", "validation")}
    return figure(("Epoch", "Loss", lines(series)))
