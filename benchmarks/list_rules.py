"""What `diversity` costs, and whether `because` names the likes that count.

    python -m benchmarks.list_rules MODEL DATA_FOLDER [--tuning]

The model and the windows are those of `benchmarks.replay`. For `because`, a customer's last likes are given as a new
user's history. An item's fall is by how much its score drops, against the other items', when one of them is left out.
"""

from collections import defaultdict
from pathlib import Path

import pandas as pd
import typer

import raysys
from benchmarks.baskets import Case, ndcg
from benchmarks.in_process import Shop, shops
from benchmarks.replay import K
from raysys import Model

DIVERSITIES = (0.0, 0.1, 0.3, 0.5, 1.0)
TWINS = 0.6  # the cosine from which two items pass for variants of one
USERS, LIKES = 40, 12


def twin_share(shop: Shop, listed: list[str]) -> float:
    """Of the items, those that are variants of one higher up."""
    catalogue = shop.recommender.catalogue
    vectors = catalogue.columns.meaning.gather(catalogue.rows(listed))
    return float(((vectors @ vectors.T).tril(-1) >= TWINS).any(1).float().mean())


def diversity_costs(folder: Path, data: Path, *, tuning: bool) -> pd.DataFrame:
    rows = []
    for shop in shops(folder, data, tuning=tuning):
        cases = [Case(str(user), [], liked) for user, liked in shop.window.truth.items()]
        for diversity in DIVERSITIES:
            lists = shop.lists([case.user for case in cases], diversity=diversity)
            rows += [
                (diversity, gain, twin_share(shop, it)) for gain, it in zip(ndcg(cases, lists), lists, strict=True)
            ]
    return pd.DataFrame(rows, columns=["diversity", f"NDCG@{K}", "variants"]).groupby("diversity").mean()


def falls(model: Model, history: list[str]) -> dict[str, list[float]]:
    """For each listed item: its mean fall without a named like, and without another; and whether the first is more."""
    listed = model.recommend_one(k=K, history=history, because=True)
    among = [*listed["item_id"], *model.recommend_one(k=20 * K, exclude=history)["item_id"]]

    def scores(liked: list[str]) -> pd.Series:
        found = model.recommend_one(k=len(among), history=liked, among=among).set_index("item_id")["score"]
        return found - found.mean()

    whole = scores(history)
    without = pd.DataFrame({gone: whole - scores([it for it in history if it != gone]) for gone in history})
    found = defaultdict(list)
    for item, named in zip(listed["item_id"], listed["because"], strict=True):
        own, others = without.loc[item, named].mean(), without.loc[item].drop(named).mean()
        for name, value in {"named": own, "others": others, "named fall further": own > others}.items():
            found[name].append(float(value))
    return found


def main(folder: Path, data: Path, tuning: bool = False) -> None:
    print(diversity_costs(folder, data, tuning=tuning).round(4).to_string())
    model, log = raysys.load(folder), pd.read_parquet(data / "interactions.parquet").sort_values("timestamp")
    log = log[model.loaded.catalogue.rows(log["item_id"].tolist()) >= 0]
    histories = [it[-LIKES:].tolist() for it in log.groupby("user_id")["item_id"].unique() if len(it) >= LIKES]
    found = pd.concat(pd.DataFrame(falls(model, it)) for it in histories[0 if tuning else 1 :: 2][:USERS])
    print(f"because, for {len(found)} items:", found.mean().round(3).to_dict())


if __name__ == "__main__":
    typer.run(main)
