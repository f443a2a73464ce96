"""Cold-start recommendation on Ray."""

from raysys.api import demo, evaluate, load, serve, train
from raysys.errors import InputError, RaysysError

__all__ = ["InputError", "RaysysError", "demo", "evaluate", "load", "serve", "train"]
