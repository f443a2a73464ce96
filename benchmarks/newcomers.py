"""A trained model under the new-user protocol, with the figures for the reranker paper's four cures.

    python -m benchmarks.newcomers MODEL DATA_FOLDER [--every-user]

DATA_FOLDER has new_users.parquet, new_user_history.parquet and new_user_truth.parquet. With --every-user, the
cross-encoder baselines see all users instead of a sample, which calls for a GPU.
"""

from itertools import count
from pathlib import Path

import pandas as pd
import typer

import raysys
from benchmarks.timing import milliseconds
from raysys import Model
from raysys.evaluation import new_users
from raysys.evaluation.report import headline


def latency(model: Model, history: pd.DataFrame) -> None:
    """One unbatched call, with a profile that was never seen before."""
    user, calls = history["user_id"].iloc[0], count()

    def profile() -> str:
        return f"slow Scandinavian crime dramas, {next(calls)} of them"

    def by_tables(likes: pd.DataFrame | None) -> object:
        return model.recommend(pd.DataFrame({"user_id": [user], "profile": [profile()]}), 10, history=likes)

    likes = history[history["user_id"] == user].tail(3)
    ids = likes["item_id"].tolist()
    for name, call in {
        "recommend_one, profile": lambda: model.recommend_one(k=10, profile=profile()),
        "recommend_one, profile and 3 likes": lambda: model.recommend_one(k=10, profile=profile(), history=ids),
        "recommend, profile": lambda: by_tables(None),
        "recommend, profile and 3 likes": lambda: by_tables(likes),
    }.items():
        print(f"{name}: {milliseconds(call, 50):.1f} ms")


def main(folder: Path, data: Path, every_user: bool = False) -> None:
    model = raysys.load(folder)
    users, history, truth = (pd.read_parquet(data / f"new_user{name}.parquet") for name in ("s", "_history", "_truth"))
    latency(model, history)
    if every_user:
        new_users.RERANKED_USERS = new_users.POOL_USERS = len(users)
    results = model.evaluate(users=users, history=history, truth=truth, out=folder / "report")
    print(headline(results))
    found = results["new_users"]
    print("Recall@200:", {name: round(curve[199], 3) for name, curve in found["retrievers"].items()})
    print("Distinct first items:", found["diagnosis"]["exposure"]["unique_first"])
    for name, scores in found["diagnosis"]["scores"].items():
        print(
            f"Scores of the {name}: Cohen's d {scores['cohens_d']:.2f}, calibration error {scores['calibration_error']}"
        )
    for likes, it in found["by_history"].items():
        if versus := it["model_versus"].get(new_users.UNRANKED):
            print(
                f"NDCG gained by reranking at {likes} likes:",
                {key: round(x, 4) for key, x in versus["difference"].items()},
            )
    for table in ("spread", "pools"):
        print(pd.DataFrame(found[table]).round(4).to_string(index=False))


if __name__ == "__main__":
    typer.run(main)
