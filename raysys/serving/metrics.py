"""Prometheus metrics of one router. A scrape gathers every router's."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
WINDOW = 1000  # the latest lists, whose first DEPTH places show the exposure
DEPTH = 20


class Metrics:
    def __init__(self, router: str) -> None:
        self.router, self.registry = router, CollectorRegistry()
        own: dict[str, Any] = {"namespace": "raysys", "registry": self.registry}
        self.requests = Histogram("request_seconds", "Latency by route.", ["route"], buckets=SECONDS, **own)
        self.stages = Histogram("stage_seconds", "Latency by stage, with waiting.", ["stage"], buckets=SECONDS, **own)
        sizes = [2**power for power in range(9)]
        self.batches = Histogram("batch_size", "Texts or users in one call.", ["stage"], buckets=sizes, **own)
        self.responses = Counter("responses", "Replies by route and status.", ["route", "status"], **own)
        self.errors = Counter("errors", "Replies with a status from 400, and failed background work.", ["cause"], **own)
        self.retries = Counter("retries", "Calls made again after a failure.", ["stage"], **own)
        self.lost_impressions = Counter("lost_impressions", "Those that the database did not take.", **own)
        self.gini = Gauge("exposure_gini", "Over all items or users, in the latest lists.", ["of"], **own)
        self.top = Gauge("exposure_top_percent_share", "Places that the most listed 1% take.", ["of"], **own)
        self.firsts = Gauge("exposure_distinct_firsts", "Distinct first entries of the latest lists.", ["of"], **own)
        self._lists: dict[str, deque[list[str]]] = {"items": deque(maxlen=WINDOW), "users": deque(maxlen=WINDOW)}
        self._sizes: dict[str, int] = {}

    def timed(self, stage: str) -> AbstractContextManager[Any]:
        return self.stages.labels(stage).time()

    def shown(self, kind: str, lists: Iterable[Sequence[str]], candidates: int) -> None:
        self._lists[kind].extend(list(ids[:DEPTH]) for ids in lists if len(ids))
        self._sizes[kind] = candidates

    def families(self) -> list[Metric]:
        from raysys.evaluation.exposure import concentration

        for kind, lists in self._lists.items():
            if lists:
                rows, distinct = pd.factorize(np.array([it + [None] * (DEPTH - len(it)) for it in lists], "O").ravel())
                found = concentration(rows.reshape(-1, DEPTH), max(self._sizes[kind], len(distinct)))
                for gauge, name in (
                    (self.gini, "gini"),
                    (self.top, "top_percent_share"),
                    (self.firsts, "unique_first"),
                ):
                    gauge.labels(kind).set(found[name])
        families = list(self.registry.collect())
        for family in families:
            family.samples = [it._replace(labels=it.labels | {"router": self.router}) for it in family.samples]
        return families


class _Gathered:
    def __init__(self, routers: list[list[Metric]]) -> None:
        self.routers = routers

    def collect(self) -> Iterator[Metric]:
        for first, *others in zip(*self.routers, strict=True):
            first.samples += [sample for family in others for sample in family.samples]
            yield first


def exposition(routers: list[list[Metric]]) -> bytes:
    return generate_latest(_Gathered(routers))  # type: ignore[arg-type]
