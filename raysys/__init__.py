"""Cold-start recommendation on Ray."""

from raysys.api import Model, demo, distribute, evaluate, export, load, serve, train
from raysys.errors import InputError, RaysysError

__all__ = ["InputError", "Model", "RaysysError", "demo", "distribute", "evaluate", "export", "load", "serve", "train"]
