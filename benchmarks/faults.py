"""Kill each part of a service in turn under bounded load on loopback, swap its model, and check every answer.

    python -m benchmarks.faults MODEL OTHER_MODEL

The service has 2 shards, 2 replicas of everything, and PostgreSQL. Ray restarts replicas by itself. For the database
and the whole service, this script stands in for systemd or Kubernetes, and repeats the same command. Clients never
retry. It exits with 1 if an acknowledged write is lost, a list is wrong, or a read fails that had a second replica.
The models must be small enough for the exact search, since their scores are compared.
"""

import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
import typer

import raysys
from benchmarks.processes import COMMAND
from benchmarks.services import Postgres, free_port, kill_family, postgres, ray_processes, status_of, wait_until
from raysys import Model

K, DEPTH, PAUSE = 10, 200, 0.1
WHOLE = "the whole service"


class Shop:
    """Clients, and a ledger of what the service has acknowledged to them."""

    def __init__(self, url: str, models: list[Model]) -> None:
        self.client = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.texts = [text for text in models[0].loaded.catalogue.texts if text][:8]
        self.expected = {
            model.name: dict(list(model.audience(self.texts, DEPTH).groupby("item_id"))) for model in models
        }
        self.doomed = list(dict.fromkeys(self.expected[models[0].name]["0"]["user_id"][: DEPTH // 2]))
        self.user = self.expected[models[0].name]["0"]["user_id"].iloc[-1]
        self.kept: list[str] = []
        self.removed: list[str] = []
        self.bought: list[str] = []
        self.erased: list[str] = []
        self.phase, self.tally, self.stop = "", Counter[tuple[str, str]](), threading.Event()

    def post(self, kind: str, route: str, **body: object) -> dict[str, Any] | None:
        phase = self.phase
        try:
            reply = self.client.post(f"/v1/{route}", json=body).raise_for_status().json()
        except httpx.HTTPError:
            reply = None
        self.tally[phase, kind] += 1
        self.tally[phase, f"failed {kind}"] += reply is None
        return reply

    def check(self, right: object) -> None:
        self.tally[self.phase, "wrong"] += not right

    def read_audience(self, number: int) -> None:
        """It must be the named model's own, less the users whose removal was acknowledged or under way."""
        place, erased = number % len(self.texts), set(self.erased)
        if reply := self.post("reads", "audience", items=[{"id": "a", "text": self.texts[place]}], k=K):
            found = {user["id"]: user["score"] for user in reply["results"][0]["users"]}
            scores = self.expected[reply["model"]][str(place)].set_index("user_id")["score"]
            owed = scores[~scores.index.isin(self.doomed[: len(self.erased) + 1])]
            self.check(
                len(found) == K
                and not erased & found.keys()
                and np.allclose(scores.reindex(list(found)), list(found.values()), rtol=1e-3)
                and set(owed.index[owed > 1.002 * min(found.values())]) <= found.keys()
            )

    def read_list(self, number: int) -> None:
        kept, hidden = self.kept[-5:], self.removed[-5:] + self.bought[-5:]
        if reply := self.post("reads", "recommend", users=[{"id": self.user}], among=kept + hidden):
            self.check({item["id"] for item in reply["results"][0]["items"]} == set(kept))

    def write(self, number: int) -> None:
        item = f"live-{number}"
        if not self.post("writes", "items", items=[{"id": item, "text": f"{self.texts[number % 8]} {number}"}]):
            return
        if number % 3 == 0:
            self.kept.append(item)
        elif number % 3 == 1 and self.post("writes", "items/remove", ids=[item]):
            self.removed.append(item)
        elif number % 3 == 2 and self.post("writes", "events", events=[{"user_id": self.user, "item_id": item}]):
            self.bought.append(item)
        if number % 16 == 0 and (users := self.doomed[len(self.erased) :][:1]):
            self.erased += users * bool(self.post("writes", "users/remove", ids=users))

    def keep_at(self, action: Callable[[int], None]) -> None:
        for number in count():
            if self.stop.wait(PAUSE):
                return
            action(number)

    def lost(self, database: str) -> int:
        among = self.kept + self.removed + self.bought
        body = {"users": [{"id": self.user}], "among": among, "k": 1000}
        listed = {it["id"] for it in self.client.post("/v1/recommend", json=body).json()["results"][0]["items"]}
        with tempfile.TemporaryDirectory() as folder:
            raysys.export(database, folder)
            events, erased = (pd.read_parquet(f"{folder}/{name}.parquet") for name in ("events", "removed_users"))
        missing = {*self.bought} - {*events["item_id"]}, {*self.erased} - {*erased["user_id"]}
        return len(listed ^ set(self.kept)) + sum(map(len, missing))


class Service:
    def __init__(self, model: Path, database: str) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.command = [*COMMAND, "serve", f"--model={model}", f"--port={port}", f"--database={database}"]
        self.command += ["--shards=2", "--replicas=2"]

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE)
        assert self.process.stdout and self.process.stdout.readline()

    def kill_replica(self, deployment: str) -> None:
        """Kill one, and wait until its successor answers."""
        ray_processes(self.process.pid, f"ServeReplica:raysys:{deployment}")[0].kill()
        time.sleep(1)
        wait_until(lambda: {*httpx.get(f"{self.url}/readyz", trust_env=False).json()["replicas"].values()} == {2})

    def kill(self) -> None:
        kill_family(self.process.pid)
        self.process.wait()


def faults(service: Service, server: Postgres, shop: Shop, other: Path) -> dict[str, Callable[[], object]]:
    def restart(part: Service | Postgres) -> None:
        part.kill()
        time.sleep(2)
        part.start()

    def swap(**body: object) -> None:
        before = shop.client.get("/v1/model").json()["model"]
        shop.check(shop.client.post("/v1/model", json=body).raise_for_status().json()["model"] != before)

    return {
        "nothing": lambda: None,
        "a shard": lambda: service.kill_replica("shard-1"),
        "an encoder": lambda: service.kill_replica("encoder"),
        "a ranker": lambda: service.kill_replica("ranker"),
        "a router": lambda: service.kill_replica("router"),
        "the database": lambda: restart(server),
        "model swap": lambda: swap(model=str(other.resolve())),
        WHOLE: lambda: restart(service),
        "rollback": lambda: swap(rollback=True),
    }


def main(model: Path, other: Path) -> None:
    with postgres() as server:
        database = server.new_database()
        service = Service(model, database)
        shop = Shop(service.url, [raysys.load(model), raysys.load(other)])
        clients = [
            threading.Thread(target=shop.keep_at, args=(it,)) for it in (shop.read_audience, shop.read_list, shop.write)
        ]
        service.start()
        try:
            for client in clients:
                client.start()
            columns = "reads", "failed reads", "writes", "failed writes", "wrong"
            print("| Fault | Seconds |", " | ".join(columns), "|")
            for shop.phase, fault in faults(service, server, shop, other).items():  # noqa: B020
                started = time.monotonic()
                fault()
                wait_until(lambda: status_of(f"{service.url}/readyz") == 200)
                seconds = time.monotonic() - started
                time.sleep(5)
                print(
                    f"| {shop.phase} | {seconds:.0f} |",
                    " | ".join(str(shop.tally[shop.phase, it]) for it in columns),
                    "|",
                    flush=True,
                )
            shop.stop.set()
            for client in clients:
                client.join()
            lost = shop.lost(database)
        finally:
            shop.stop.set()
            service.kill()
    print(f"Lost: {lost} of {sum(map(len, (shop.kept, shop.removed, shop.bought, shop.erased)))} acknowledged outcomes")
    counted = (
        n for (phase, kind), n in shop.tally.items() if kind == "wrong" or (kind == "failed reads" and phase != WHOLE)
    )
    raise typer.Exit(int(bool(lost or sum(counted))))


if __name__ == "__main__":
    typer.run(main)
