"""The first worker reports through a file in the work folder, and the driver shows it."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

FILE = "progress.jsonl"
REPORT_SECONDS = 0.5
LOG_SECONDS = 20  # between lines where there is no terminal to redraw


class Reporter:
    def __init__(self, work: Path, speaks: bool) -> None:
        self.path, self.speaks, self.last = work / FILE, speaks, 0.0

    def say(self, line: str) -> None:
        self._write({"line": line})

    def stage(self, name: str) -> Callable[[float], None]:
        """Start a stage; the result takes the fraction done."""

        def advance(done: float) -> None:
            if time.monotonic() - self.last > REPORT_SECONDS:
                self._write({"stage": name, "done": done})

        self._write({"stage": name, "done": 0.0})
        return advance

    def _write(self, event: dict[str, str | float]) -> None:
        self.last = time.monotonic()
        if self.speaks:
            with self.path.open("a") as file:
                file.write(json.dumps(event) + "\n")


@contextmanager
def show_progress(work: Path, console: Console) -> Iterator[None]:
    (work / FILE).write_text("")
    stop = threading.Event()
    thread = threading.Thread(target=_follow, args=(work / FILE, console, stop), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _follow(path: Path, console: Console, stop: threading.Event) -> None:
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with (
        path.open() as file,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task, stage, logged, pending, stopping = bar.add_task("Starting workers"), "", 0.0, "", False
        while not stopping:
            stopping = stop.wait(0.2)
            *lines, pending = (pending + file.read()).split("\n")
            for event in map(json.loads, lines):
                if "line" in event:
                    console.print(event["line"])
                    continue
                if event["stage"] != stage:
                    stage, logged = event["stage"], time.monotonic()
                    bar.reset(task, description=stage, total=1)
                    if not console.is_terminal:
                        console.print(stage)
                bar.update(task, completed=event["done"])
                left = bar.tasks[0].time_remaining
                if not console.is_terminal and left is not None and time.monotonic() - logged > LOG_SECONDS:
                    logged = time.monotonic()
                    console.print(f"{stage}: {event['done']:.0%}, ETA {left:.0f} s")
