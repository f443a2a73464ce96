"""The product page and the basket, on the baskets of a timed log's last fifth, beside simple systems.

    python -m benchmarks.baskets MODEL DATA_FOLDER [--tuning]

The model is that of `benchmarks.replay`. A basket is what one customer bought at one time. Some of it is shown, and the
truth is the rest. Every system knows the events before the basket's window. A simple system has the best of several
settings on these very baskets, which favours it.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import typer
from scipy import sparse

from benchmarks.in_process import Shop, shops
from benchmarks.replay import K
from raysys.evaluation.metrics import list_metrics
from raysys.recommend.focus import Focus

BASKETS = 100  # of a window, at most
SHOWN = 3  # items, of a basket that is being filled
HALF_LIVES = (3, 10, 30, 100, np.inf)  # days
ALS = ({"factors": 64, "regularization": 10, "alpha": 2}, {"factors": 128, "regularization": 50, "alpha": 8})

type Lists = Iterator[tuple[str, list[list[str]]]]  # by system, whose settings follow a colon


class Case(NamedTuple):
    user: str
    shown: list[str]
    rest: set[str]


def cases_of(shop: Shop) -> dict[str, list[Case]]:
    events, catalogue, random = shop.window.events, shop.recommender.catalogue, np.random.default_rng(0)
    baskets = (
        events[catalogue.rows(events["item_id"].tolist()) >= 0].groupby(["user_id", "timestamp"])["item_id"].unique()
    )
    found, had_events = defaultdict(list), set(shop.window.before["item_id"])
    for (user, _), basket in baskets.sample(frac=1, random_state=0).head(BASKETS).items():  # type: ignore[misc]
        items = random.permutation(basket).tolist()
        new = [item for item in items if item not in had_events][:1]
        for task, shown in {"product page": items[:1], "new item's page": new, "basket": items[:SHOWN]}.items():
            if 0 < len(shown) < len(items):
                found[task].append(Case(user, shown, set(items) - set(shown)))
    return found


def product_pages(shop: Shop, cases: list[Case]) -> Lists:
    ids, nobody = [case.shown[0] for case in cases], [""] * len(cases)
    yield "together", shop.lists(nobody, Focus.similar("together", ids, nobody))
    yield "alike", shop.lists(nobody, Focus.similar("alike", ids, nobody))


def baskets(shop: Shop, cases: list[Case]) -> Lists:
    """A customer's lists may hold what they have bought before."""
    users, viewing = [case.user for case in cases], Focus.viewing([case.shown for case in cases])
    yield "viewing", shop.lists(users, viewing, repeats="allow")
    yield "together", shop.lists([""] * len(cases), viewing and viewing._replace(purpose="together"))
    pages = shop.lists(users, repeats="allow"), shop.lists(users, repeats="allow", offset=K)
    lists = zip(cases, *pages, strict=True)
    yield "plain list", [[it for it in first + second if it not in case.shown] for case, first, second in lists]


def simple_scores(shop: Shop, rows: np.ndarray, *, with_als: bool) -> Iterator[tuple[str, np.ndarray]]:
    """[rows, items]."""
    before, catalogue = shop.window.before, shop.recommender.catalogue
    yield "text cosine", catalogue.columns.meaning.products(catalogue.columns.meaning.gather(rows)).numpy()
    before = before.assign(row=catalogue.rows(before["item_id"].tolist())).query("row >= 0")
    days = ((shop.window.start - before["timestamp"]) / pd.Timedelta(days=1)).to_numpy()
    for keys in (["user_id", "timestamp"], ["user_id"]):
        owners = before.groupby(keys).ngroup().to_numpy()
        places, shape = (owners, before["row"]), (owners.max() + 1, len(catalogue))
        counts = sparse.csr_array((np.ones(len(days)), places), shape)
        for life in HALF_LIVES:
            faded = sparse.csr_array((0.5 ** (days / life), places), shape)
            yield f"trending: {keys} {life}", np.tile(faded.sum(0), (len(rows), 1))
            together = (counts[:, rows].sign().T @ faded).toarray()
            yield f"co-occurrence: {keys} {life}", together
            yield f"co-occurrence: {keys} {life} cosine", together / np.sqrt(faded.sum(0) + 1)
        for settings in ALS if with_als else ():
            yield f"ALS neighbours: {keys} {settings}", _als_cosines(counts, rows, settings)


def _als_cosines(counts: sparse.csr_array, rows: np.ndarray, settings: dict[str, int]) -> np.ndarray:
    from implicit.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(iterations=6, random_state=0, **settings)
    model.fit(sparse.csr_matrix(counts), show_progress=False)
    directions = model.item_factors / model.item_norms[:, None]
    return directions[rows] @ directions.T


def simple_systems(shop: Shop, cases: list[Case], *, with_als: bool) -> Lists:
    catalogue = shop.recommender.catalogue
    rows = catalogue.rows([case.shown[0] for case in cases])
    for name, scores in simple_scores(shop, rows, with_als=with_als):
        scores[np.arange(len(rows)), rows] = -np.inf
        yield name, [[catalogue.ids[row] for row in best] for best in np.argsort(-scores)[:, :K].tolist()]


def ndcg(cases: list[Case], lists: list[list[str]]) -> np.ndarray:
    hits = np.zeros((len(cases), K), bool)
    for own, case, listed in zip(hits, cases, lists, strict=True):
        own[: len(listed)] = [item in case.rest for item in listed[:K]]
    return list_metrics(hits, np.array([len(case.rest) for case in cases]), K)["ndcg"]


def main(folder: Path, data: Path, tuning: bool = False) -> None:
    found = defaultdict[tuple[str, str], list[float]](list)
    for shop in shops(folder, data, tuning=tuning):
        for task, cases in cases_of(shop).items():
            if task == "basket":
                systems = [*baskets(shop, cases)]
            else:
                systems = [*product_pages(shop, cases), *simple_systems(shop, cases, with_als=task == "product page")]
            for name, lists in systems:
                found[task, name].extend(ndcg(cases, lists))
    rows = [(task, name.partition(":")[0], np.mean(it), len(it)) for (task, name), it in found.items()]
    table = pd.DataFrame(rows, columns=["task", "system", f"NDCG@{K}", "baskets"])
    print(table.groupby(["task", "system"], sort=False).max().round(4).to_string())


if __name__ == "__main__":
    typer.run(main)
