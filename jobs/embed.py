"""`ray job submit -- python jobs/embed.py ...` takes the options of `raysys embed`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["embed", *sys.argv[1:]])
