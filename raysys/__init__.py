"""Cold-start recommendation on Ray."""

from raysys.api import demo, distribute, evaluate, export, load, serve, train
from raysys.errors import InputError, RaysysError

__all__ = ["InputError", "RaysysError", "demo", "distribute", "evaluate", "export", "load", "serve", "train"]
