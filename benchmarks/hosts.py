"""Several hosts on this machine, made of Linux namespaces, on a network with no route out. It needs root."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.services import wait_until

ROOT = Path(__file__).resolve().parent.parent
BRIDGE, SUBNET = "bridge", "10.77.0"
GATEWAY = f"{SUBNET}.1"  # the caller's own address, which forwards nothing


def run_cut_off(command: list[str]) -> int:
    """Run a command with a network and processes of its own. When it ends, so does all that it started."""
    namespaces = ["--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    return subprocess.run(["unshare", *namespaces, *command]).returncode


def _ip(arguments: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", *arguments.split()], check=True)


def make_network() -> None:
    assert os.getpid() == 1, "outside `run_cut_off`, this would change the machine's own network"
    _ip("link set lo up")
    _ip(f"link add name {BRIDGE} up type bridge")
    _ip(f"address add {GATEWAY}/24 dev {BRIDGE}")


class Host:
    """It has its own name, address, home, /tmp and /dev/shm, and shares the installed programs."""

    def __init__(self, name: str, number: int, folder: Path) -> None:
        self.name, self.address, self.folder = name, f"{SUBNET}.{number}", folder
        self.home = folder / "tmp" / "home"
        self.home.mkdir(parents=True)
        holder = subprocess.Popen(["unshare", "--net", "--mount", "--uts", "--ipc", "sh", "-ec", self._set_up()])
        wait_until(lambda: holder.poll() is not None or (folder / "tmp" / "ready").exists())
        assert holder.poll() is None, f"{name} could not be set up"
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts", "--ipc", f"--wdns={ROOT}"]
        _ip(f"link add name {name} up master {BRIDGE} type veth peer name eth0 netns {holder.pid}")
        for step in ("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"):
            _ip(step, *self._enter)

    def _set_up(self) -> str:
        """The script that runs in the new namespaces, and then keeps them alive."""
        private, names = self.folder / "tmp", self.folder / "hosts"
        # As Debian and Ubuntu write it: a host's own name stands for a loopback address.
        names.write_text(f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        steps: list[list[str | Path]] = [["hostname", self.name], ["mount", "--bind", names, "/etc/hosts"]]
        for needed in (ROOT, Path(sys.prefix).resolve()):
            if needed.is_relative_to("/tmp"):
                inside = private / needed.relative_to("/tmp")
                steps += [["mkdir", "-p", inside], ["mount", "--bind", needed, inside]]
        steps += [["mount", "--rbind", private, "/tmp"], ["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"]]
        steps += [["touch", "/tmp/ready"], ["exec", "sleep", "infinity"]]
        return "\n".join(shlex.join(map(str, step)) for step in steps)

    def start(self, command: list[str], variables: Mapping[str, str], **options: Any) -> subprocess.Popen[str]:
        own = {"HOME": "/tmp/home", "TMPDIR": "/tmp"}
        return subprocess.Popen([*self._enter, *command], env={**os.environ, **variables, **own}, text=True, **options)

    def output(self, *command: str) -> str:
        return self.start(list(command), {}, stdout=subprocess.PIPE).communicate()[0].strip()
