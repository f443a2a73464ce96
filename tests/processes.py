"""Running commands as a user would, and finding what they leave behind."""

import os
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent


def marked(variables):
    """The live processes that inherited these variables."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("RAYSYS_TEST_MARK") == variables["RAYSYS_TEST_MARK"]:
                found.append(process)
    return found


@contextmanager
def own_environment(**more):
    """Variables with nothing of the test session's Ray. Whatever still runs with them at the end is killed."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "GLOO_"))}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # Renaming a process, as Ray does, otherwise overwrites the environment that `marked` reads.
    variables |= {"PATH": path, "RAYSYS_TEST_MARK": uuid.uuid4().hex, "SPT_NOENV": "1", **more}
    try:
        yield variables
    finally:
        for process in marked(variables):
            with suppress(psutil.Error):
                process.kill()
