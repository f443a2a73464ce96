"""A private PostgreSQL server and a private S3 server, by default on loopback, for tests and benchmarks."""

import itertools
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import psutil
import psycopg
from s3fs import S3FileSystem

from raysys.platform.s3 import FileSystem

LOOPBACK = "127.0.0.1"
PORTS = range(20_000, 32_000)  # above those of Ray's workers, and below those that the kernel hands out
_ports = itertools.cycle(random.sample(PORTS, len(PORTS)))


def free_port() -> int:
    """One that stays free until its server starts: no server that asks for any port is given it meanwhile."""
    for port in _ports:
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            break
    return port


def wait_until(condition: Callable[[], object], seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.1)


def status_of(url: str) -> int | None:
    try:
        return httpx.get(url, trust_env=False, timeout=10).status_code
    except httpx.TransportError:
        return None


def kill_family(pid: int) -> None:
    """SIGKILL a process and all its descendants."""
    family = []
    with suppress(psutil.Error):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(family, timeout=1)


def postgres_programs() -> Path | None:
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *map(Path, filter(None, [shutil.which("initdb")]))]
    return found[0].parent if found else None


class Postgres:
    def __init__(self, folder: str, host: str = LOOPBACK) -> None:
        programs, self.host, self.port = postgres_programs(), host, free_port()
        assert programs, "PostgreSQL is not installed"
        # It refuses to run as root.
        self.options: dict[str, Any] = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self.options:
            shutil.chown(folder, "nobody")
        self.options |= {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-Ddata", "-Uraysys", "-Atrust", "-EUTF8", "-N"], check=True, **self.options
        )
        with Path(folder, "data", "pg_hba.conf").open("a") as rules:
            print("host all all samenet trust", file=rules)
        self.command = [str(programs / "postgres"), "-Ddata", f"-p{self.port}", f"-h{host}", f"-k{folder}"]
        self.folder, self.databases = Path(folder), 0

    def url(self, name: str = "postgres") -> str:
        return f"postgresql://raysys:unchecked-password@{self.host}:{self.port}/{name}"

    def new_database(self) -> str:
        self.databases += 1
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE shop{self.databases}")
        return self.url(f"shop{self.databases}")

    def start(self) -> None:
        def answers() -> bool:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return True
            return False

        self.process = subprocess.Popen(self.command, **self.options)
        wait_until(answers)

    def kill(self) -> None:
        kill_family(self.process.pid)
        self.process.wait()


@contextmanager
def postgres(host: str = LOOPBACK) -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder, host)
        server.start()
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def object_store(bucket: str, host: str = LOOPBACK) -> Iterator[dict[str, str]]:
    """The environment variables that reach an empty bucket."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", host, "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: status_of(f"http://{host}:{port}/moto-api/"))
            httpx.put(f"http://{host}:{port}/{bucket}", trust_env=False).raise_for_status()
            yield {
                "AWS_ENDPOINT_URL": f"http://{host}:{port}",
                "AWS_ACCESS_KEY_ID": "local",
                "AWS_SECRET_ACCESS_KEY": "local",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            server.kill()
            forget_object_stores()


def forget_object_stores() -> None:
    """fsspec keeps a client, with the address and the keys that it first found, for the life of the process."""
    for kind in (S3FileSystem, FileSystem):
        kind.clear_instance_cache()


def ray_processes(pid: int, title: str) -> list[psutil.Process]:
    """The descendants of `pid` whose process title, which Ray sets, contains `title`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (title in " ".join(process.cmdline()))
    return found
