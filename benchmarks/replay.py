"""Train on a timed log's first four fifths, and replay the rest through the service, beside simple systems.

    python -m benchmarks.replay DATA_FOLDER OUT [--repeats] [--earlier] [--pause DAYS] -- [options of raysys train]

The rest is cut into 40 windows. Before each, a system gets the earlier events and the items that appear up to its end,
and lists 10 items for up to 200 of its users. The truth is what they like in it for the first time, or with --repeats
at all. --earlier replays the fourth fifth, on which settings are chosen. --pause puts so many silent days before the
replay. A model that is already in OUT is used again.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import httpx
import numpy as np
import pandas as pd
import typer
from scipy import sparse

from benchmarks.processes import served, train
from raysys.evaluation.metrics import list_metrics
from raysys.platform.ranges import slices

K, WINDOWS, USERS = 10, 40, 200
PAIR = ["user_id", "item_id"]
REFIT_EVERY = 5  # windows, for ALS


class Window(NamedTuple):
    start: pd.Timestamp
    before: pd.DataFrame  # all the earlier events
    items: pd.DataFrame  # all that have appeared by its end, with the time `appears`
    events: pd.DataFrame
    truth: pd.Series  # sets of items, by user


System = Callable[[Window], list[list[str]]]


def windows_of(events: pd.DataFrame, items: pd.DataFrame, edges: list[pd.Timestamp], repeats: bool) -> Iterator[Window]:
    counts = np.ones(len(events), bool) if repeats else ~events.duplicated(PAIR)
    for start, end in pairwise(edges):
        is_inside = events["timestamp"].between(start, end, "left")
        liked = events[is_inside & counts].groupby("user_id", sort=False)["item_id"].agg(set)
        truth = liked.sample(frac=1, random_state=0).head(USERS)
        yield Window(
            start, events[events["timestamp"] < start], items[items["appears"] < end], events[is_inside], truth
        )


def ndcg(system: System, windows: list[Window]) -> float:
    hits, wanted = [], []
    for window in windows:
        for listed, liked in zip(system(window), window.truth, strict=True):
            hits.append([item in liked for item in listed[:K]] + [False] * (K - len(listed)))
            wanted.append(len(liked))
    return float(list_metrics(np.array(hits), np.array(wanted), K)["ndcg"].mean())


def trending(
    half_life: float, head_start: float, first: pd.Timestamp, repeats: bool, window: Window
) -> list[list[str]]:
    """Likes that fade with a half-life in days. An item that came after `first` began with `head_start` likes."""

    def faded(times: pd.Series) -> pd.Series:
        return 0.5 ** ((window.start - times).clip(lower=pd.Timedelta(0)) / pd.Timedelta(days=1) / half_life)

    appears = window.items.set_index("item_id")["appears"]
    heat = faded(window.before["timestamp"]).groupby(window.before["item_id"]).sum()
    best = heat.add(head_start * faded(appears[appears >= first]), fill_value=0).nlargest(300).index.tolist()
    own = window.before[window.before["user_id"].isin([] if repeats else window.truth.index)]
    met = set(zip(own["user_id"], own["item_id"], strict=True))
    return [[item for item in best if (user, item) not in met][:K] for user in window.truth.index]


def bought_most(fill: System, window: Window) -> list[list[str]]:
    """Ties go to the latest, and a short list is filled up."""
    own = window.before[window.before["user_id"].isin(window.truth.index)]
    ranked = own.groupby(PAIR)["timestamp"].agg(["size", "max"]).sort_values(["size", "max"], ascending=False)
    best = ranked.reset_index().groupby("user_id")["item_id"].agg(list)
    return [
        list(dict.fromkeys(best.get(it, []) + more)) for it, more in zip(window.truth.index, fill(window), strict=True)
    ]


class Als:
    """implicit's, on the counts. It is fitted anew every few windows, and users are folded in for each."""

    def __init__(self, fill: System, **settings: float) -> None:
        self.fill, self.settings, self.calls = fill, settings, 0

    def __call__(self, window: Window) -> list[list[str]]:
        from implicit.als import AlternatingLeastSquares

        user, users = pd.factorize(window.before["user_id"])
        if is_due := self.calls % REFIT_EVERY == 0:
            self.items = pd.Index(window.before["item_id"].unique())
        item, self.calls = self.items.get_indexer(window.before["item_id"]), self.calls + 1
        places = user[item >= 0], item[item >= 0]
        counts = sparse.csr_matrix((np.ones(len(places[0])), places), (len(users), len(self.items)))
        if is_due:
            self.model = AlternatingLeastSquares(iterations=8, random_state=0, **self.settings)
            self.model.fit(counts, show_progress=False)
        rows = users.get_indexer(window.truth.index)
        found, _ = self.model.recommend(rows, counts[rows], K, filter_already_liked_items=False, recalculate_user=True)
        lists = zip(rows, found, self.fill(window), strict=True)
        return [self.items[best].tolist() if row >= 0 else others for row, best, others in lists]


class Service:
    def __init__(self, client: httpx.Client, first: pd.Timestamp, repeats: bool) -> None:
        self.client, self.repeats = client, "allow" if repeats else "never"
        self.first, self.posted = first, set[str]()

    def __call__(self, window: Window) -> list[list[str]]:
        at, items = window.start.isoformat(), window.items
        new = items[(items["appears"] >= self.first) & ~items["item_id"].isin(self.posted)]
        self.posted.update(new["item_id"])
        new = new.drop(columns="appears").rename(columns={"item_id": "id"}).assign(published_at="").fillna("")
        self._post("items", new[new.drop(columns="id").ne("").any(axis=1)].assign(published_at=at))
        results = self._post("recommend", pd.DataFrame({"id": window.truth.index}), k=K, at=at, repeats=self.repeats)
        self._post("events", window.events.assign(timestamp=window.events["timestamp"].map(pd.Timestamp.isoformat)))
        return [[item["id"] for item in result["items"]] for result in results]

    def _post(self, route: str, rows: pd.DataFrame, **options: object) -> list[Any]:
        name = "users" if route == "recommend" else route
        bodies = ({name: rows[batch].to_dict("records"), **options} for batch in slices(len(rows), 256))
        replies = [self.client.post(f"/v1/{route}", json=body).raise_for_status().json() for body in bodies]
        return [result for reply in replies for result in reply.get("results", [])]


def simple_systems(windows: list[Window], repeats: bool) -> dict[str, float]:
    """Each has the best of several settings on these very windows, which favours it."""
    first, days = windows[0].start, (windows[-1].start - windows[0].start) / pd.Timedelta(days=1) / len(windows)
    typical = np.mean([window.events["item_id"].value_counts().head(K).mean() for window in windows])
    tried = product((0.25, 1, 3, 10, 30), (0, 1, 4))
    lists = [partial(trending, days * life, typical * start, first, repeats) for life, start in tried]
    scores = [ndcg(system, windows) for system in lists]
    found = {"popularity": ndcg(partial(trending, np.inf, 0, first, repeats), windows), "trending": max(scores)}
    if repeats:
        fill = lists[int(np.argmax(scores))]
        found["bought most"] = ndcg(partial(bought_most, fill), windows)
        systems = (Als(fill, factors=128, regularization=50, alpha=alpha) for alpha in (2, 8))
        found["ALS"] = max(ndcg(system, windows) for system in systems)
    return found


def timed_log(data: Path, *, earlier: bool) -> tuple[pd.DataFrame, pd.DataFrame, list[pd.Timestamp]]:
    """The events, the items with the time at which each `appears`, and the edges of the windows."""
    events, items = (pd.read_parquet(data / f"{name}.parquet") for name in ("interactions", "items"))
    events = events.sort_values("timestamp", kind="stable")[[*PAIR, "timestamp"]]
    first_event = items["item_id"].map(events.groupby("item_id")["timestamp"].min())
    items["appears"] = pd.concat([first_event, items.get("published_at")], axis=1).min(axis=1)
    places = np.linspace(*((0.6, 0.8) if earlier else (0.8, 1.0)), WINDOWS + 1) * (len(events) - 1)
    return events, items, list(events["timestamp"].iloc[places.astype(int)].unique())


def main(
    data: Path,
    out: Path,
    options: Annotated[list[str] | None, typer.Argument()] = None,
    repeats: bool = False,
    earlier: bool = False,
    pause: float = 0,
) -> None:
    events, items, edges = timed_log(data, earlier=earlier)
    if not (out / "model").exists():
        out.mkdir(parents=True, exist_ok=True)
        events[events["timestamp"] < edges[0]].to_parquet(out / "interactions.parquet", index=False)
        items[items["appears"] < edges[0]].drop(columns="appears").to_parquet(out / "items.parquet", index=False)
        started = time.monotonic()
        train(out / "interactions.parquet", out / "items.parquet", out / "model", options or [])
        print(f"Trained in {time.monotonic() - started:.0f} s")

    silence = pd.Timedelta(days=round(pause))
    for table, column in ((events, "timestamp"), (items, "appears")):
        table.loc[table[column] >= edges[0], column] += silence
    windows = list(windows_of(events, items, [edge + silence for edge in edges], repeats))
    with served(out / "model") as url, httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
        found = {"raysys": ndcg(Service(client, windows[0].start, repeats), windows)}
    print(f"NDCG@{K}:", {name: round(it, 4) for name, it in (found | simple_systems(windows, repeats)).items()})


if __name__ == "__main__":
    typer.run(main)
