"""Start a one-node cluster on loopback that sends no usage report and queries no cloud metadata address.

    python cluster/local.py [options of ray start]

It runs until interrupted.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from raysys.runtime import private_home

if __name__ == "__main__":
    # The token stays in the real home folder, where `ray job submit` and `serve run` look for it.
    token = subprocess.run(["ray", "get-auth-token", "--generate"], check=True, stdout=subprocess.PIPE, text=True)
    with tempfile.TemporaryDirectory(prefix="raysys-") as home:
        variables = os.environ | private_home(Path(home)) | {"RAY_AUTH_TOKEN": token.stdout.split()[-1]}
        with subprocess.Popen(["ray", "start", "--head", "--block", *sys.argv[1:]], env=variables) as head:
            try:
                head.wait()
            except KeyboardInterrupt:
                head.terminate()
