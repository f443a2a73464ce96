"""Start a cluster on loopback that sends no usage report and queries no cloud metadata address.

    python cluster/local.py [--autoscaling] [options of ray start]

It has one node, or with --autoscaling a head that adds and removes nodes. It runs until interrupted.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from raysys.cluster.session import private_home

AUTOSCALING = Path(__file__).with_name("local-autoscaling.yaml")

if __name__ == "__main__":
    # The token stays in the real home folder, where `ray job submit` and `serve run` look for it.
    token = subprocess.run(["ray", "get-auth-token", "--generate"], check=True, stdout=subprocess.PIPE, text=True)
    options = [option for option in sys.argv[1:] if option != "--autoscaling"]
    with tempfile.TemporaryDirectory(prefix="raysys-") as home:
        variables = os.environ | private_home(Path(home)) | {"RAY_AUTH_TOKEN": token.stdout.split()[-1]}
        if "--autoscaling" in sys.argv:
            node = yaml.safe_load(AUTOSCALING.read_text())["provider"]["head_node_id"]
            variables |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], node)
            variables |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
            options += [f"--autoscaling-config={AUTOSCALING}", "--num-cpus=0"]
        with subprocess.Popen(["ray", "start", "--head", "--block", *options], env=variables) as head:
            try:
                head.wait()
            except KeyboardInterrupt:
                head.terminate()
