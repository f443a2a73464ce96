"""`ray job submit -- python jobs/train.py ...` takes the options of `raysys train`."""

import sys

from raysys.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
