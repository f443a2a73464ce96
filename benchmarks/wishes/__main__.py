"""What a new user tries first: typed wishes, a series with a new sequel, and three picks of a genre.

    python -m benchmarks.wishes MODEL films|gifts [--tags tags.csv] [--tuning] [--show]

It scores the half of the requests that chose no setting, or with --tuning the other. With --tags, each of
ml-latest-small's tags that is on five films or more is also a wish and a search, to which those films are the answer.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
import yaml

import raysys
from raysys import Model
from raysys.data.patch import JOINT
from raysys.index.bm25 import bm25_queries

K = 10
LESSER_KNOWN = (2, 10)  # the fewest and the most likes
DRAWS = 5  # of picks, for each genre
LEAST_TAGGED = 5
DEPTH = 1000
POSTED = "posted"
TITLES = 200
NOTES, LONG_WORD = r"( \([^)]*\))+$", r"\b([a-z]{2})([a-z])([a-z])([a-z]+)\b"


class Trial:
    def __init__(self, model: Model, show: bool) -> None:
        catalogue = model.loaded.catalogue
        self.model, self.show = model, show
        self.items = pd.DataFrame(
            {"text": list(catalogue.texts), "likes": catalogue.trained.likes}, list(catalogue.ids)
        )

    def matching(self, pattern: str) -> pd.DataFrame:
        return self.items[self.items["text"].str.count(pattern) > 0]

    def judge(self, request: str, listed: list[str], pattern: str) -> dict[str, float]:
        """The share of the first page that fits, and how well liked those are among all that fit."""
        page, fitting = [item for item in listed if item != POSTED][:K], self.matching(pattern)
        standing = fitting["likes"].rank(pct=True).reindex(page)
        if self.show:
            print(
                request, *(f"  {'+' if it in fitting.index else '-'} {self.items['text'][it]}" for it in page), sep="\n"
            )
        return {"fit": standing.notna().mean(), "percentile of likes": standing.mean()}

    def wish(self, text: str, pattern: str) -> dict[str, float]:
        return self.judge(text, self.model.recommend_one(k=K, profile=text)["item_id"].tolist(), pattern)

    def search(self, text: str, pattern: str) -> dict[str, float]:
        return self.judge(text, self.model.search([text], K)["item_id"].tolist(), pattern)

    def titles_found(self) -> dict[str, float]:
        """How often a random item's title brings it, or a namesake, first: as it is, and with two letters swapped."""
        titles = self.items["text"].str.split(JOINT, regex=False).str[0].str.replace(NOTES, "", regex=True).str.lower()
        asked = titles[titles.str.count(LONG_WORD) > 0].sample(TITLES, random_state=0)
        queries = {"typed right": asked, "mistyped": asked.str.replace(LONG_WORD, r"\1\3\2\4", n=1, regex=True)}
        firsts = {name: self.model.search(texts.tolist(), 1)["item_id"] for name, texts in queries.items()}
        return {name: float(np.mean(titles[found].to_numpy() == asked.to_numpy())) for name, found in firsts.items()}

    def after_picks(self, picks: pd.DataFrame, posted: str) -> list[str]:
        history = pd.DataFrame({"user_id": "new user", "item_id": picks.index})
        items = pd.DataFrame({"item_id": [POSTED], "text": [posted]})
        return self.model.recommend(["new user"], DEPTH, history=history, items=items)["item_id"].tolist()

    def series(self, pattern: str, sequel: str) -> dict[str, float]:
        rank = _rank(self.after_picks(self.matching(pattern).nlargest(3, "likes"), sequel))
        return {"rank": rank, "in the top 20": rank <= 20}

    def picks(self, pattern: str, posted: str) -> dict[str, float]:
        genre, found = self.matching(pattern), []
        lesser_known = genre[genre["likes"].between(*LESSER_KNOWN)]
        for seed in range(DRAWS):
            picks = lesser_known.sample(3, random_state=seed)
            listed = self.after_picks(picks, posted)
            found.append(self.judge("; ".join(picks["text"]), listed, pattern) | {"new item's rank": _rank(listed)})
        return dict(pd.DataFrame(found).agg({name: "median" if "rank" in name else "mean" for name in found[0]}))

    def tag(self, text: str, tagged: set[str]) -> dict[str, float]:
        learned, trained = self.model.loaded.learned, self.model.loaded.trained_items
        cosines = learned.catalogue.columns.meaning.products(learned.profile_encoder.meaning_of([text]))
        raw = learned.profile_encoder.standardiser.restore(
            learned.catalogue.columns.meaning.base, learned.catalogue.columns.meaning_lengths.base
        )
        scores = {
            "centred cosine": cosines[0],
            "cosine": raw @ learned.profile_encoder.encoder.encode([text])[0] / raw.norm(dim=1),
            "bm25": torch.from_numpy((bm25_queries([text]) @ trained.words).toarray()[0]),
        }
        lists = {name: self.items.index[score.topk(K).indices.numpy()] for name, score in scores.items()}
        lists["wish"] = pd.Index(self.model.recommend_one(k=K, profile=text)["item_id"])
        lists["search"] = pd.Index(self.model.search([text], K)["item_id"])
        gains = 1 / np.log2(2 + np.arange(K))
        return {name: gains @ listed.isin(tagged) / gains[: len(tagged)].sum() for name, listed in lists.items()}


def _rank(listed: list[str]) -> int:
    return 1 + listed.index(POSTED) if POSTED in listed else DEPTH


def tagged_items(path: Path) -> list[tuple[str, set[str]]]:
    """In alphabetical order."""
    tags = pd.read_csv(path, dtype=str)
    by_tag = tags.groupby(tags["tag"].str.lower())["movieId"].agg(set)
    return [(str(tag), items) for tag, items in by_tag.items() if len(items) >= LEAST_TAGGED]


def main(folder: Path, catalogue: str, tags: Path | None = None, tuning: bool = False, show: bool = False) -> None:
    trial, half = Trial(raysys.load(folder), show), slice(0 if tuning else 1, None, 2)
    requests = yaml.safe_load(Path(__file__).with_name(f"{catalogue}.yaml").read_text())
    for kind, judge in [
        ("wishes", trial.wish),
        ("wishes", trial.search),
        ("series", trial.series),
        ("picks", trial.picks),
    ]:
        found = pd.DataFrame({request[0]: judge(*request) for request in requests[kind][half]}).T.astype(float)
        found.loc["mean"] = found.mean()
        print(judge.__name__, found.round(2).to_string(), sep="\n", end="\n\n")
    print("Titles that a search brings first:", trial.titles_found())
    if tags:
        found = pd.DataFrame([trial.tag(*request) for request in tagged_items(tags)[half]])
        print(f"NDCG@{K} of {len(found)} tags:", found.mean().round(4).to_dict())


if __name__ == "__main__":
    typer.run(main)
