"""Run every comparison, or the named ones, and write OUT/bench.json.

    python -m benchmarks.speed [NAME...] [--out build] [--titles TABLE]

The two models that it trains on generated data stay in OUT for the next run. `--titles` is an items table whose text is
encoded in place of generated titles. Each comparison has a process of its own, and stops if the answers disagree.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.speed.setting import Result, Setting

COMPARISONS = ["search", "encode", "encode_llm", "rerank", "judgement", "train", "vocabulary", "http"]


def main(
    names: Annotated[list[str] | None, typer.Argument()] = None, out: Path = Path("build"), titles: Path | None = None
) -> None:
    results: list[Result] = []
    out.mkdir(parents=True, exist_ok=True)
    for name in names or COMPARISONS:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            found = pool.submit(
                import_module(f"benchmarks.speed.{name}").compare, Setting(out.resolve(), titles)
            ).result()
        for result in found:
            print(
                f"{result.name}: {result.ours:.4g} against {result.peer:.4g} {result.unit}, {result.ratio:.1f}x",
                result.details,
                flush=True,
            )
        results += found
    (out / "bench.json").write_text(json.dumps([it._asdict() | {"ratio": it.ratio} for it in results], indent=1))


if __name__ == "__main__":
    typer.run(main)
