"""How user state divides among workers, on generated users. The last model is left in OUT.

python -m benchmarks.memory OUT --users 1000000 --workers 1 --workers 2
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import typer

from raysys.data.generated import generate
from raysys.store.folder import read_manifest

# The driver is a process of its own, so that its peak does not include generating the data.
DRIVER = """
import json, sys, raysys
raysys.train(*sys.argv[1:4], config="fast", settings=json.loads(sys.argv[4]), quiet=True)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
SETTINGS = {
    "vocabulary.width": 128,
    "backbone.width": 16,
    "backbone.sweeps": 2,
    "data.refit": False,
    "train.batch_size": 32,
}


def main(out: Path, users: list[int] = [1_000_000], workers: list[int] = [1, 2], epochs: int = 1) -> None:  # noqa: B006
    out.mkdir(parents=True, exist_ok=True)
    print("| Users | Workers | User state a worker, MB | Peak a worker, MB | Driver's peak, MB | Seconds |")
    print("|---|---|---|---|---|---|")
    for count in users:
        paths = out / "interactions.parquet", out / "items.parquet"
        for table, path in zip(generate(count, items=800, likes=4), paths, strict=True):
            table.to_parquet(path)
        for size in workers:
            started, settings = time.monotonic(), SETTINGS | {"train.workers": size, "train.epochs": epochs}
            command = [sys.executable, "-c", DRIVER, *map(str, paths), str(out / "model"), json.dumps(settings)]
            driver = (
                int(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1]) * 1024
            )
            used = read_manifest(out / "model").outcome.workers
            sizes = max(it.user_state_bytes for it in used), max(it.peak_memory_bytes for it in used), driver
            cells = " | ".join(f"{size / 1e6:,.0f}" for size in sizes)
            print(f"| {count:,} | {size} | {cells} | {time.monotonic() - started:.0f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
