"""`ray job submit -- python jobs/similar.py ...` takes the options of `raysys similar`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["similar", *sys.argv[1:]])
