"""What the size of the generated catalogue costs: in a list's time, in bytes and in posts a second."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, cycle

import httpx

from benchmarks.population import PRICES, PRODUCTS
from benchmarks.timing import milliseconds
from raysys import Model
from raysys.model import folder as files

FILTERS = (None, f"price<{PRICES // 2}", f"price<{PRICES // 100}", "price=7", f"product={PRODUCTS[0]}")
BY_ITEM = (files.ITEMS, files.FACTS, files.VALUES, files.WORDS, files.CATALOGUE, files.NEXT_LIKES, files.INDEXES)
POSTS, POSTED_AT_ONCE, POSTERS = 20, 256, 2


def list_times(model: Model) -> dict[str | None, float]:
    """The median milliseconds of a known user's ten, under each filter."""
    users = cycle(f"user-{number}" for number in range(200))

    def one(where: str | None) -> object:
        return model.recommend_one(next(users), 10, where=where)

    return {where: milliseconds(partial(one, where), 100) for where in FILTERS}


def stored_bytes(model: Model) -> int:
    """Of the files that grow with the items."""
    return sum(size for name, size in model.manifest.files.items() if name.startswith(BY_ITEM))


def posts_beside_lists(url: str, titles: list[str]) -> tuple[float, list[float]]:
    """The items that the service takes a second, and the milliseconds of each list that it answers meanwhile."""

    def post(batch: int) -> None:
        numbers = range(batch * POSTED_AT_ONCE, (batch + 1) * POSTED_AT_ONCE)
        items = [{"id": f"posted-{it}", "text": f"{titles[it % len(titles)]} {it}"} for it in numbers]
        client.post("/v1/items", json={"items": items}).raise_for_status()

    waits, users = [], count()
    with httpx.Client(base_url=url, timeout=600, trust_env=False) as client, ThreadPoolExecutor(POSTERS) as pool:
        started, posts = time.monotonic(), [pool.submit(post, batch) for batch in range(POSTS)]
        while not all(it.done() for it in posts):
            asked = time.monotonic()
            client.post("/v1/recommend", json={"users": [{"id": f"user-{next(users)}"}], "k": 10}).raise_for_status()
            waits.append(1000 * (time.monotonic() - asked))
            time.sleep(0.1)
        for it in posts:
            it.result()
        return POSTS * POSTED_AT_ONCE / (time.monotonic() - started), waits
