"""What the comparisons share: their inputs, their models and the form of a result."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.population import MATERIALS, PRODUCTS, write_population
from benchmarks.processes import train
from raysys.config import ReadSettings
from raysys.data.generated import STYLES, generate
from raysys.data.items import items_table, read_catalogue

USES = ["for beginners", "with a carrying case", "in midnight blue", "for small flats and long journeys", "(pack of 3)"]
USES += ["made by hand in Portugal", "with a two-year warranty", "as used by schools and clubs", "2027 edition"]


class Result(NamedTuple):
    name: str
    ours: float
    peer: float
    unit: str
    details: dict[str, Any]

    @property
    def ratio(self) -> float:
        return self.peer / self.ours if self.unit == "ms" else self.ours / self.peer


class Setting(NamedTuple):
    out: Path
    table: Path | None

    def titles(self, count: int) -> list[str]:
        random = np.random.default_rng(0)
        if self.table:
            texts = [it.text for it in read_catalogue([items_table(self.table, ReadSettings())], None)[0] if it.text]
            return [texts[row] for row in random.choice(len(texts), count, replace=count > len(texts))]
        parts = (
            [*map(random.choice, (STYLES, MATERIALS, PRODUCTS)), *random.choice(USES, random.integers(5), False)]
            for _ in range(count)
        )
        return [" ".join(words) for words in parts]

    def large_model(self) -> Path:
        """The default model of 2 million users. The backbone, which none of this times, is cut short."""
        folder = self.out / "population"
        if not (folder / "model").exists():
            write_population(folder, 2_000_000, 4000)
            values = ["backbone.width=16", "backbone.sweeps=1", "data.refit=false", "ranking.blend=false"]
            options = ["--text-columns=title", *(f"--set={it}" for it in values)]
            train(folder / "log", folder / "items.parquet", folder / "model", options)
        return folder / "model"

    def llm_model(self) -> Path:
        folder = self.out / "shop"
        if not (folder / "model").exists():
            folder.mkdir(exist_ok=True)
            paths = folder / "log.parquet", folder / "items.parquet"
            for table, path in zip(generate(items=240), paths, strict=True):
                table.to_parquet(path)
            train(*paths, folder / "model", ["--config=llm", "--set=train.epochs=1", "--set=data.refit=false"])
        return folder / "model"


def per_second(work: Callable[[list[str]], object], texts: list[str]) -> float:
    """After a warm-up, the better of two runs."""
    work(texts[:32])
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        work(texts)
        seconds.append(time.perf_counter() - started)
    return len(texts) / min(seconds)


def agreement(ours: np.ndarray, theirs: np.ndarray, least: float) -> float:
    """The mean cosine of rows, after taking off what all rows share."""
    ours, theirs = ours - theirs.mean(0), theirs - theirs.mean(0)
    cosine = float(((ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)).mean())
    assert cosine >= least, f"the answers disagree: {cosine}"
    return round(cosine, 4)
