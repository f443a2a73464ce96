"""What the size of the generated catalogue costs: in a list's time, in bytes, in posts a second and at a start."""

import re
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import httpx

from benchmarks.population import PRICES, PRODUCTS
from benchmarks.processes import served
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


def recipe_times(model: Model, titles: list[str]) -> dict[str, float]:
    """The median milliseconds of each of the recipes, beside a plain list's."""
    users, texts = cycle(f"user-{number}" for number in range(200)), cycle(titles)
    items = cycle(model.loaded.catalogue.ids[:: len(model.loaded.catalogue) // 200])
    options: dict[str, dict[str, Any]] = {
        "plain": {},
        "diversity": {"diversity": 0.3},
        "group_by": {"group_by": "product"},
    }
    options |= {"offset": {"offset": 10}, "because": {"because": True}}

    def one(**own: Any) -> object:
        return model.recommend_one(next(users), 10, **own)

    calls = {name: partial(one, **own) for name, own in options.items()} | {
        "viewing": lambda: one(viewing=list(islice(items, 3))),
        "alike": lambda: model.similar([next(items)], 10),
        "together": lambda: model.similar([next(items)], 10, "together"),
        "together, by text": lambda: model.similar([next(texts)], 10, "together"),
        "search": lambda: model.search([next(texts)], 10),
    }
    return {name: milliseconds(call, 100) for name, call in calls.items()}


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
            _ask(client, next(users))
            waits.append(1000 * (time.monotonic() - asked))
            time.sleep(0.1)
        for it in posts:
            it.result()
        return POSTS * POSTED_AT_ONCE / (time.monotonic() - started), waits


def start_with_posted(model: Path, database: Path, count: int) -> tuple[float, float, float]:
    """The seconds until the service is up, the texts that it has then encoded, and the milliseconds of a list.

    The `count` posted items are copies of those in the `database`, made there, since posting them would take long.
    """
    with closing(sqlite3.connect(database)) as connection, connection:
        _copy_posted(connection, count)
    started = time.monotonic()
    with served(model, f"--database={database}") as url, httpx.Client(base_url=url, trust_env=False) as client:
        seconds, users = time.monotonic() - started, cycle(range(200))
        taken = milliseconds(lambda: _ask(client, next(users)), 100)
        client.post("/v1/audience", json={"items": [{"id": "one", "text": "tent"}]}).raise_for_status()
        (encoded,) = re.findall(r'batch_size_sum\{.*"encoder".*\} (\S+)', client.get("/metrics").text)
    return seconds, float(encoded) - 1, taken


def _copy_posted(connection: sqlite3.Connection, count: int) -> None:
    (posted, version) = connection.execute("SELECT count(*), max(version) FROM raysys_items").fetchone()
    for copy in range(1, count // posted):
        connection.execute(
            "INSERT INTO raysys_items (id, version, revision, posted, removed, text, attributes, published_at) "
            "SELECT id || '/' || :copy, version + :copy * :version, revision, posted, removed, text, attributes, "
            "published_at FROM raysys_items WHERE version <= :version",
            {"copy": copy, "version": version},
        )
        connection.execute(
            "INSERT INTO raysys_placements SELECT item_id || '/' || ?, model, revision, placed, embedding "
            "FROM raysys_placements WHERE rowid <= ?",
            (copy, posted),
        )
    connection.execute("UPDATE raysys_state SET version = version + (SELECT max(version) FROM raysys_items)")


def _ask(client: httpx.Client, user: int) -> None:
    client.post("/v1/recommend", json={"users": [{"id": f"user-{user}"}], "k": 10}).raise_for_status()
