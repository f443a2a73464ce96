"""The errors that raysys reports as one line instead of a traceback."""

from pydantic import ValidationError


class RaysysError(Exception):
    """A failure whose message says all that the user needs."""


class InputError(RaysysError, ValueError):
    """A table, setting, model or argument that cannot be used."""


class UnavailableError(RaysysError):
    """A part of the service did not answer, so there is no whole answer to give."""


class StorageError(UnavailableError):
    """The database answers, but has nowhere to put a write."""


def first_line(error: BaseException) -> str:
    """The opening line of a library's message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def describe(error: ValidationError) -> str:
    """The first fault of a pydantic error as `path: cause`."""
    fault = error.errors()[0]
    path = ".".join(map(str, fault["loc"]))
    cause = "unknown setting" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    return f"{path}: {cause}" if path else cause
