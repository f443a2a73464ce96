"""`ray job submit -- python jobs/recommend.py ...` takes the options of `raysys recommend`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["recommend", *sys.argv[1:]])
