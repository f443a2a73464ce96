"""How a verb's arguments are declared, so that its Python call, its command and its HTTP body can follow."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Enum, auto
from functools import cache, cached_property, wraps
from typing import Annotated, Any, Concatenate, Self, get_args

from pydantic import Field, TypeAdapter, ValidationError

from raysys.errors import InputError, describe

BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most"}


class Kind(Enum):
    """A VALUE is the same everywhere, and is checked here. Each interface has its own form of the others."""

    VALUE = auto()
    PATH = auto()  # of a table or a folder; in Python, a table may be a DataFrame
    PATHS = auto()
    IDS = auto()  # a table of them or a list
    NAMES = auto()
    FILTER = auto()
    TIME = auto()
    ASSIGNMENTS = auto()
    PYTHON_ONLY = auto()


class About:
    """Annotates an argument's type. `bounds` are pydantic's `ge`, `gt` and `le`."""

    def __init__(self, help: str, kind: Kind = Kind.VALUE, *, variable: str | None = None, **bounds: float) -> None:
        """A command that is not given the argument takes it from the environment's `variable`."""
        self.help, self.kind, self.variable, self.bounds = help, kind, variable, bounds


@dataclass(frozen=True)
class Argument:
    name: str
    type: Any
    default: Any  # inspect.Parameter.empty if there is none
    about: About

    @property
    def bounded_type(self) -> Any:
        return Annotated[self.type, Field(**self.about.bounds)]  # type: ignore[call-overload]

    @cached_property
    def _validator(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.bounded_type)

    def checked(self, value: object) -> object:
        if self.about.kind is not Kind.VALUE or value is self.default:
            return value
        try:
            return self._validator.validate_python(value)
        except ValidationError as error:
            if not error.errors()[0].get("ctx", {}).keys() & BOUNDS.keys():
                raise InputError(f"{self.name}: {describe(error)}") from None
            bounds = " and ".join(f"{BOUNDS[name]} {bound:g}" for name, bound in self.about.bounds.items())
            raise InputError(f"{self.name} must be {bounds}, got {value}") from None


@cache
def arguments_of(declaration: Callable[..., object]) -> list[Argument]:
    """In the order of the Python call."""
    found = []
    for name, parameter in inspect.signature(declaration).parameters.items():
        value_type, about = get_args(parameter.annotation)
        found.append(Argument(name, value_type, parameter.default, about))
    return found


@dataclass(frozen=True)
class Arguments:
    """The base of a declaration: a frozen dataclass whose fields are annotated with `About`."""

    def __post_init__(self) -> None:
        for argument in arguments_of(type(self)):  # type: ignore[arg-type]
            object.__setattr__(self, argument.name, argument.checked(getattr(self, argument.name)))

    @classmethod
    def of(cls, holder: object) -> Self:
        """From a wider declaration, or an HTTP body, that has these arguments among its attributes."""
        return cls(**{field.name: getattr(holder, field.name) for field in fields(cls)})


def takes[**P, A, R](declaration: Callable[P, A]) -> Callable[[Callable[[A], R]], Callable[P, R]]:
    """Callers pass the declared arguments, and the function receives them as one checked object."""
    return lambda function: _taking(declaration, function, leading=0)


def method_takes[**P, A, R, S](
    declaration: Callable[P, A],
) -> Callable[[Callable[[S, A], R]], Callable[Concatenate[S, P], R]]:
    return lambda method: _taking(declaration, method, leading=1)


def _taking[R](declaration: Callable[..., object], function: Callable[..., R], leading: int) -> Any:
    @wraps(function)
    def call(*given: object, **named: object) -> R:
        return function(*given[:leading], declaration(*given[leading:], **named))

    # What help() shows.
    own, arguments = inspect.signature(function), arguments_of(declaration)
    declared = inspect.signature(declaration).parameters.values()
    plain = [parameter.replace(annotation=parameter.empty) for parameter in declared]
    call.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:leading], *plain])  # type: ignore[attr-defined]
    call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *(f"{it.name}: {it.about.help}" for it in arguments)])
    return call
