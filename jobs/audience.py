"""`ray job submit -- python jobs/audience.py ...` takes the options of `raysys audience`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["audience", *sys.argv[1:]])
