"""The command, the Python call, the job and the HTTP body of each verb, held to its one declaration."""

import inspect
import runpy
import sys
from dataclasses import dataclass, fields
from typing import Annotated

import numpy as np
import pytest
import typer

import raysys
from raysys import cli
from raysys.config import verbs
from raysys.config.arguments import About, Kind, arguments_of, takes
from raysys.config.options import with_options
from raysys.serving import schemas
from raysys.serving.arguments import ServiceArguments
from tests.processes import ROOT

VERBS = {name: getattr(verbs, name.capitalize()) for name in typer.main.get_command(cli.app).commands}
BODIES = {
    schemas.AudienceRequest: [verbs.AudienceOptions],
    schemas.RecommendRequest: [verbs.ListOptions, verbs.Filters],
    schemas.SimilarRequest: [verbs.SimilarOptions, verbs.Filters],
    schemas.SearchRequest: [verbs.SearchOptions, verbs.Filters],
}


@pytest.mark.parametrize("verb", VERBS)
def test_python_and_the_command_take_what_is_declared(verb):
    call = getattr(raysys.api, verb, None) or getattr(raysys.Model, verb)
    declared = {argument.name: argument for argument in arguments_of(VERBS[verb])}
    assert [name for name in inspect.signature(call).parameters if name != "self"] == list(declared)
    options = {option.name: option for option in typer.main.get_command(cli.app).commands[verb].params}
    for name, argument in declared.items():
        assert argument.about.help in call.__doc__
        assert (name in options) == (argument.about.kind is not Kind.PYTHON_ONLY)
        if argument.about.kind is Kind.VALUE:
            assert options[name].default == argument.default


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("*.py")), ids=lambda path: path.stem)
def test_a_job_is_its_command(job, monkeypatch):
    calls = []
    monkeypatch.setattr(cli, "main", calls.append)
    monkeypatch.setattr(sys, "argv", [str(job), "--k", "3"])
    runpy.run_path(str(job), run_name="__main__")
    assert job.stem in VERBS and calls == [[job.stem, "--k", "3"]]


@pytest.mark.parametrize("body", BODIES)
def test_an_http_body_has_the_options_with_their_defaults_and_help(body):
    for argument in (argument for declaration in BODIES[body] for argument in arguments_of(declaration)):
        field = body.model_fields[argument.name]
        assert (field.default, field.description) == (argument.default, argument.about.help)


def test_only_tables_are_missing_over_http():
    """`because` is always on there."""
    for body in BODIES:
        declared = arguments_of(getattr(verbs, body.__name__.removesuffix("Request")))
        missing = [argument for argument in declared if argument.name not in {*body.model_fields, "because"}]
        assert all(argument.about.kind is Kind.PATH for argument in missing)


def test_a_new_argument_reaches_every_interface_with_its_bounds():
    @dataclass(frozen=True, kw_only=True)
    class Options(verbs.ListOptions):
        boost: Annotated[float, About("Lifts something.", ge=0, le=1)] = 0.5

    seen = []

    def command(options: Options):
        seen.append(options)

    app = typer.Typer()
    app.command()(with_options(command))
    call, body = takes(Options)(lambda options: options), schemas.body_with(Options, k=schemas.K, at=str | None)
    app(["--boost", "0.25"], standalone_mode=False)
    assert seen[0] == call(boost=0.25) == Options.of(body(boost=0.25)) == Options(20, boost=0.25)
    for refused in (
        lambda: call(boost=2),
        lambda: app(["--boost", "nan"], standalone_mode=False),
        lambda: body(boost=2),
    ):
        with pytest.raises(ValueError, match="boost"):
            refused()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"k": 0}, "k must be at least 1, got 0"),
        ({"k": 2.5}, "k: Input should be a valid integer"),
        ({"spread": 11}, "spread must be at least 0 and at most 10, got 11"),
    ],
)
def test_a_bad_value_is_named(given, message):
    with pytest.raises(raysys.InputError, match=message):
        verbs.Recommend(["ann"], **given)


def test_numpys_numbers_are_numbers():
    assert verbs.ListOptions(np.int64(3), spread=np.float32(0.5)) == verbs.ListOptions(3, spread=0.5)


def test_a_serve_configuration_takes_the_commands_options_and_shows_no_password(monkeypatch):
    monkeypatch.setenv("RAYSYS_MODEL", "elsewhere")
    arguments = ServiceArguments.from_config({"database": "postgresql://shop:secret@db/shop", "shards": "2"})
    assert (arguments.model, arguments.shards, "secret" in repr(arguments)) == ("elsewhere", 2, False)
    assert {it.name for it in fields(verbs.Serve)} - {it.name for it in fields(arguments)} == {"host", "port"}
    with pytest.raises(raysys.InputError, match="shard: unknown setting"):
        ServiceArguments.from_config({"shard": 2})
