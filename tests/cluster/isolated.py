"""Run a command inside fresh network and mount namespaces, and record where it tries to connect and what it looks up.

    unshare --net --mount python tests/isolated.py FOLDER COMMAND...

There is only loopback, with a name server that knows nothing, so even a failing run sends nothing anywhere.
"""

import socket
import subprocess
import sys
import threading
from pathlib import Path


def refuse_names(server, path):
    while True:
        query, client = server.recvfrom(512)
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        with path.open("a") as file:
            print(".".join(labels), file=file)
        server.sendto(query[:2] + b"\x81\x83" + query[4:], client)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\nsearch .\n")
    (folder / "names").touch()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(("127.0.0.1", 53))
    threading.Thread(target=refuse_names, args=(server, folder / "names"), daemon=True).start()
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect", "-o", folder / "trace"]
    sys.exit(subprocess.run([*trace, *sys.argv[2:]]).returncode)
