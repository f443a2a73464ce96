"""API keys. They come from the environment, and only their hashes travel to the routers."""

import hashlib
import ipaddress
import os
from typing import NamedTuple

from raysys.errors import InputError

READ, WRITE = "RAYSYS_READ_KEYS", "RAYSYS_WRITE_KEYS"
MIN_LENGTH = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Keys(NamedTuple):
    read: frozenset[bytes]
    write: frozenset[bytes]  # these may also read

    @classmethod
    def from_environment(cls) -> Keys:
        found = {name: os.environ.get(name, "").replace(",", " ").split() for name in (READ, WRITE)}
        if short := [name for name, keys in found.items() if any(len(key) < MIN_LENGTH for key in keys)]:
            raise InputError(f"{short[0]}: a key needs at least {MIN_LENGTH} characters; try openssl rand -hex 24")
        return cls(*(frozenset(map(_digest, keys)) for keys in found.values()))

    @property
    def required(self) -> bool:
        return bool(self.read or self.write)

    def check_host(self, host: str) -> None:
        if not self.required and not is_loopback(host):
            raise InputError(f"listening on {host or 'every address'} needs API keys; set {READ}, {WRITE} or both")

    def rights(self, key: str) -> tuple[bool, bool]:
        """Whether it may read, and whether it may write."""
        writes = _digest(key) in self.write
        return writes or _digest(key) in self.read, writes
