"""The first worker reports through a queue, and the driver shows it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray.util.queue import Queue
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from raysys.cluster.session import on_this_node

READING = "Reading item text"
REPORT_SECONDS = 0.5
LOG_SECONDS = 20  # between lines where there is no terminal to redraw
PACE_SECONDS = 600  # from which the time left is estimated; there is no estimate unless two steps fit into them

Advance = Callable[[float], None]


class Reporter:
    def __init__(self, queue: Queue | None) -> None:
        """Without a queue it says nothing."""
        self.queue, self.last = queue, 0.0

    def say(self, line: str) -> None:
        self._send({"line": line})

    def stage(self, name: str) -> Advance:
        """Start a stage; the result takes the fraction done."""

        def advance(done: float) -> None:
            if time.monotonic() - self.last > REPORT_SECONDS:
                self._send({"stage": name, "done": done})

        self._send({"stage": name, "done": 0.0, "starts": True})
        return advance

    def _send(self, event: dict[str, Any]) -> None:
        self.last = time.monotonic()
        if self.queue is not None:
            self.queue.put(event)


@contextmanager
def show_progress(console: Console) -> Iterator[Queue | None]:
    if console.quiet:
        yield None
        return
    queue = Queue(actor_options={"num_cpus": 0, **on_this_node()})
    thread = threading.Thread(target=_follow, args=(queue, console), daemon=True)
    thread.start()
    try:
        yield queue
    finally:
        queue.put(None)
        thread.join()


def _follow(queue: Queue, console: Console) -> None:
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    is_hidden = not console.is_terminal
    bar = Progress(*columns, console=console, transient=True, disable=is_hidden, speed_estimate_period=PACE_SECONDS)
    with bar:
        task, stage, logged = bar.add_task("Starting workers"), "", 0.0
        for event in iter(queue.get, None):
            if "line" in event:
                console.print(event["line"])
                continue
            if "starts" in event:
                stage, logged = event["stage"], time.monotonic()
                bar.reset(task, description=stage, total=1)
                if not console.is_terminal:
                    console.print(stage)
            bar.update(task, completed=event["done"])
            left = bar.tasks[0].time_remaining
            if not console.is_terminal and left is not None and time.monotonic() - logged > LOG_SECONDS:
                logged = time.monotonic()
                console.print(f"{stage}: {event['done']:.0%}, ETA {left:.0f} s")
