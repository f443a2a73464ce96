"""A declaration's arguments as the options of a command."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, NamedTuple

import typer

from raysys.config.arguments import Argument, Kind, arguments_of


def split_names(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")] if names else []


class Spelling(NamedTuple):
    """How an argument of some kind is written on a command line."""

    type: Any
    hint: str = ""
    parse: Callable[[Any], Any] = lambda given: given


SPELLINGS = {
    Kind.PATH: Spelling(str | None),
    Kind.PATHS: Spelling(list[str] | None, "Repeatable."),
    Kind.IDS: Spelling(str | None, "A table with their ids."),
    Kind.NAMES: Spelling(str | None, "Separated by commas.", split_names),
    Kind.FILTER: Spelling(list[str] | None, "Repeatable.", ", ".join),
    Kind.TIME: Spelling(str | None),
    Kind.ASSIGNMENTS: Spelling(list[str] | None, "Repeatable."),
}


def with_options(command: Callable[..., None], required: Collection[str] = ()) -> Callable[..., None]:
    """A function for Typer, from a `command` whose parameters are annotated with declarations.

    `required` names the arguments that only Python lets a caller leave out.
    """
    declarations = [parameter.annotation for parameter in inspect.signature(command).parameters.values()]

    def run(**given: object) -> None:
        command(*(_built(declaration, given) for declaration in declarations))

    options = [_option(it, it.name in required) for declaration in declarations for it in _offered(declaration)]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _offered(declaration: Callable[..., object]) -> list[Argument]:
    return [argument for argument in arguments_of(declaration) if argument.about.kind is not Kind.PYTHON_ONLY]


def _spelling(argument: Argument) -> Spelling:
    return SPELLINGS.get(argument.about.kind, Spelling(argument.type))


def _option(argument: Argument, is_required: bool) -> inspect.Parameter:
    spelling, about = _spelling(argument), argument.about
    flag = f"--{argument.name.replace('_', '-')}"
    option = typer.Option(flag, help=f"{about.help} {spelling.hint}".strip(), envvar=about.variable)
    default = argument.default
    if is_required:
        default = inspect.Parameter.empty
    elif about.kind is not Kind.VALUE and default is not inspect.Parameter.empty:
        default = None
    annotation = Annotated[spelling.type, option]  # type: ignore[name-defined]
    return inspect.Parameter(argument.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _built(declaration: Callable[..., object], given: dict[str, object]) -> object:
    passed = [argument for argument in _offered(declaration) if given[argument.name] is not None]
    return declaration(**{argument.name: _spelling(argument).parse(given[argument.name]) for argument in passed})
