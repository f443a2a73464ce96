"""`ray job submit -- python jobs/search.py ...` takes the options of `raysys search`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
