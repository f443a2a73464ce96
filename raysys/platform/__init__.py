"""The machine: its hardware, threads and memory, collectives between workers, and files."""
