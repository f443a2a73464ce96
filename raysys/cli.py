"""The command line, which `jobs/` shares. A command's options follow from the declarations that it takes."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raysys import api
from raysys.config import ReadSettings, Settings, parse_values, split_assignments, verbs
from raysys.config.arguments import About, Arguments, Kind
from raysys.config.options import split_names, with_options
from raysys.errors import InputError, RaysysError
from raysys.platform.console import messages
from raysys.platform.process import rare_collections

if TYPE_CHECKING:
    from pandas import DataFrame

    from raysys.model.loaded import LoadedModel


app = typer.Typer(
    help="Cold-start recommendation on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def command(*, required: Sequence[str] = ()) -> Callable[[Callable[..., None]], object]:
    return lambda function: app.command()(with_options(function, required))


@dataclass(frozen=True)
class Overrides(Arguments):
    """What Python passes as `settings` or `read`."""

    column: Annotated[Sequence[str], About("ROLE=NAME, such as user_id=customer.", Kind.ASSIGNMENTS)] = ()
    header: Annotated[Sequence[str], About("TABLE=NAME,NAME... for a file with no header row.", Kind.ASSIGNMENTS)] = ()
    encoding: Annotated[str | None, About("Encoding of text files, if not UTF-8.")] = None
    set: Annotated[
        Sequence[str], About("KEY=VALUE: any setting in training, and elsewhere those under read.", Kind.ASSIGNMENTS)
    ] = ()

    def settings(self) -> dict[str, Any]:
        headers = {table: split_names(names) for table, names in split_assignments(self.header, "--header").items()}
        values: dict[str, Any] = {"read.columns": split_assignments(self.column, "--column"), "read.headers": headers}
        if self.encoding:
            values["read.encoding"] = self.encoding
        return values | parse_values(self.set)

    def read(self) -> ReadSettings:
        values = self.settings()
        if others := [key for key in values if not key.startswith("read.")]:
            raise InputError(f"--set {others[0]}: only read.* settings apply here; the others are set in training")
        return Settings().with_values(values).read


@dataclass(frozen=True)
class Batch(Arguments):
    """What a model's verb needs beyond its own arguments, to go from files to a file."""

    model: verbs.ModelPlace
    out: Annotated[str, About("A .parquet, .csv, .tsv or .jsonl file to write.")]
    workers: verbs.Workers = None

    def run[A](self, verb: Callable[[LoadedModel, A], Iterable[DataFrame]], arguments: A, read: ReadSettings) -> None:
        from raysys.data.output import write_table
        from raysys.platform.locations import locate

        with api.distribute(self.model, self.workers, read) as model:
            rows = write_table(verb(model.loaded, arguments), locate(self.out))
        messages().print(f"Wrote {rows:,} rows to {self.out}")


@command()
def demo(arguments: verbs.Demo) -> None:
    """Train on a generated shop, serve it, and fetch a new item's audience over HTTP."""
    print(api.demo(**vars(arguments)).to_string(index=False))


@command(required=["items", "out"])
def train(arguments: verbs.Train, overrides: Overrides) -> None:
    """Train a model from item text and any interaction log."""
    api.train(**vars(replace(arguments, settings=overrides.settings())))


@command()
def audience(batch: Batch, arguments: verbs.Audience, overrides: Overrides) -> None:
    """Write each item's likeliest users, with p(user | item)."""
    from raysys.model.audiences import audiences

    batch.run(audiences, arguments, overrides.read())


@command()
def embed(batch: Batch, arguments: verbs.Embed, overrides: Overrides) -> None:
    """Write new items' embeddings in the backbone's space."""
    from raysys.model.embeddings import embeddings

    batch.run(embeddings, arguments, overrides.read())


@command()
def recommend(batch: Batch, arguments: verbs.Recommend, overrides: Overrides) -> None:
    """Write each user's best items, warm and cold together."""
    from raysys.model.recommendations import recommendations

    batch.run(recommendations, arguments, overrides.read())


@command()
def similar(batch: Batch, arguments: verbs.Similar, overrides: Overrides) -> None:
    """Write the items that are like each item, or go with it."""
    from raysys.model.similar import similar_items

    batch.run(similar_items, arguments, overrides.read())


@command()
def search(batch: Batch, arguments: verbs.Search, overrides: Overrides) -> None:
    """Write the items that answer each query."""
    from raysys.model.search import search_results

    batch.run(search_results, arguments, overrides.read())


@command(required=["out"])
def evaluate(arguments: verbs.Evaluate, overrides: Overrides) -> None:
    """Score a model or any system's lists beside baselines, and say why they fail."""
    from raysys.evaluation.report import headline

    print(headline(api.evaluate(**vars(replace(arguments, read=overrides.read())))))
    messages().print(f"Wrote {str(arguments.out).rstrip('/')}/report.html")


@command()
def serve(arguments: verbs.Serve) -> None:
    """Answer over HTTP until interrupted."""
    with api.serve(**vars(arguments)) as url:
        print(f"Serving at {url} (API: {url}/docs)", flush=True)
        threading.Event().wait()


@command()
def export(arguments: verbs.Export) -> None:
    """Write a service's items, events and impressions as tables, for the next training run."""
    for name, rows in api.export(**vars(arguments)).items():
        messages().print(f"Wrote {rows:,} rows to {str(arguments.out).rstrip('/')}/{name}.parquet")


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with rare_collections(ends_process=True):
            sys.exit(app(arguments, prog_name="raysys", standalone_mode=False))
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (RaysysError, OSError) as error:
        if os.environ.get("RAYSYS_DEBUG"):
            raise
        message, status = f"error: {' '.join(str(error).splitlines())}", 1
    print(message, file=sys.stderr)
    sys.exit(status)
