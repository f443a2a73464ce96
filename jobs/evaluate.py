"""`ray job submit -- python jobs/evaluate.py ...` takes the options of `raysys evaluate`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
