import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from benchmarks.services import free_port, wait_until


@contextmanager
def bouncer(postgres, url):
    """The URL of the same database behind PgBouncer, whose clients all share one connection."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs PgBouncer")
    port = free_port()
    (postgres.folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=raysys\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "pgbouncer.ini"], **postgres.options) as server:
        try:
            wait_until(listens, 30)
            yield url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            server.kill()
