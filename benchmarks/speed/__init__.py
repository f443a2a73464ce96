"""Each part beside what an engineer would build instead: `make bench`."""
