"""The command line, which `jobs/` shares."""

import os
import signal
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raysys import api
from raysys.config import ReadSettings, Settings, parse_values, split_assignments
from raysys.errors import RaysysError, check_k

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    help="Cold-start recommendation on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelFolder = Annotated[Path, typer.Option(help="A model folder.")]
Items = Annotated[str, typer.Option(help="Table of item_id and text columns.")]
OutTable = Annotated[Path, typer.Option(help="A .parquet, .csv, .tsv or .jsonl file to write.")]
K = Annotated[int, typer.Option("--k", help="Length of each list.")]
Columns = Annotated[list[str] | None, typer.Option("--column", help="ROLE=NAME, such as user_id=customer. Repeatable.")]
Headers = Annotated[
    list[str] | None, typer.Option("--header", help="TABLE=NAME,NAME... for a file with no header row. Repeatable.")
]
Encoding = Annotated[str | None, typer.Option(help="Encoding of text files, if not UTF-8.")]


def _read_values(columns: list[str] | None, headers: list[str] | None, encoding: str | None) -> dict[str, Any]:
    names = {table: _listed(names) for table, names in split_assignments(headers or [], "--header").items()}
    values = {"read.columns": split_assignments(columns or [], "--column"), "read.headers": names}
    return values | ({"read.encoding": encoding} if encoding else {})


def _read(columns: list[str] | None, headers: list[str] | None, encoding: str | None) -> ReadSettings:
    return Settings().with_values(_read_values(columns, headers, encoding)).read


def _listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def _write(frames: Iterable["pd.DataFrame"], out: Path) -> None:
    from raysys.data.output import write_table

    api.messages().print(f"Wrote {write_table(frames, out):,} rows to {out}")


@app.command()
def demo(encoder: Annotated[str | None, typer.Option(help="Another pretrained model.")] = None) -> None:
    """Train on a generated shop, serve it, and fetch a new item's audience over HTTP."""
    print(api.demo(encoder).to_string(index=False))


@app.command()
def train(
    interactions: Annotated[str, typer.Option(help="Table of user_id and item_id.")],
    items: Items,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    users: Annotated[str | None, typer.Option(help="Table of user_id and profile columns.")] = None,
    config: Annotated[
        str | None, typer.Option(help="A YAML file, or a preset: default, fast, llm, paper, rerank.")
    ] = None,
    values: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE for any setting. Repeatable.")] = None,
    text_columns: Annotated[str | None, typer.Option(help="Item columns to read, separated by commas.")] = None,
    user_embeddings: Annotated[str | None, typer.Option(help="Your recommender's user_id and embedding.")] = None,
    item_embeddings: Annotated[str | None, typer.Option(help="Your recommender's item_id and embedding.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
) -> None:
    """Train a model from an interaction log and item text."""
    api.train(
        interactions,
        items,
        out,
        users=users,
        config=config,
        settings=_read_values(columns, headers, encoding) | parse_values(values or []),
        text_columns=_listed(text_columns) if text_columns else None,
        user_embeddings=user_embeddings,
        item_embeddings=item_embeddings,
        resume=resume,
    )


@app.command()
def audience(
    model: ModelFolder,
    items: Items,
    out: OutTable,
    k: K = 20,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
) -> None:
    """Write each item's likeliest users, with p(user | item)."""
    check_k(k)
    _write(api.load(model, _read(columns, headers, encoding)).stream_audience(items, k), out)


@app.command()
def embed(
    model: ModelFolder,
    items: Items,
    out: OutTable,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
) -> None:
    """Write new items' embeddings in the backbone's space."""
    _write(api.load(model, _read(columns, headers, encoding)).stream_embed(items), out)


@app.command()
def recommend(
    model: ModelFolder,
    users: Annotated[str, typer.Option(help="Table of user_id, and any profiles.")],
    out: OutTable,
    k: K = 20,
    history: Annotated[str | None, typer.Option(help="Further interactions, of known or unknown users.")] = None,
    items: Annotated[str | None, typer.Option(help="New items to rank with the others.")] = None,
    among: Annotated[str | None, typer.Option(help="Rank only this table's item_ids.")] = None,
    spread: Annotated[float | None, typer.Option(help="Trade accuracy for exposure; try 0.2 to 1.")] = None,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
) -> None:
    """Write each user's best items, warm and cold together."""
    check_k(k)
    loaded = api.load(model, _read(columns, headers, encoding))
    _write(loaded.stream_recommend(users, k, history=history, items=items, among=among, spread=spread), out)


@app.command()
def evaluate(
    out: Annotated[Path, typer.Option(help="The folder for metrics.json and report.html.")],
    model: Annotated[Path | None, typer.Option(help="A model folder.")] = None,
    interactions: Annotated[str | None, typer.Option(help="Table with test rows, or with unseen likes.")] = None,
    users: Annotated[str | None, typer.Option(help="New users' profiles.")] = None,
    history: Annotated[str | None, typer.Option(help="New users' first likes.")] = None,
    truth: Annotated[str | None, typer.Option(help="The likes that came next.")] = None,
    recommendations: Annotated[str | None, typer.Option(help="Any system's lists, in place of --model.")] = None,
    items: Annotated[str | None, typer.Option(help="The items table, for --recommendations and --split.")] = None,
    k: Annotated[int | None, typer.Option("--k", help="Length of each list; 20 for known users, otherwise 10.")] = None,
    split: Annotated[str | None, typer.Option(help="time or random: train anew on that split, and score it.")] = None,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
) -> None:
    """Score a model or any system's lists beside baselines, and say why they fail."""
    read = _read(columns, headers, encoding)
    results = api.evaluate(
        model,
        interactions,
        out=out,
        k=k,
        users=users,
        history=history,
        truth=truth,
        recommendations=recommendations,
        split=split,
        items=items,
        read=read,
    )
    from raysys.evaluation.report import headline

    print(headline(results))
    api.messages().print(f"Wrote {out / 'report.html'}")


@app.command()
def serve(
    model: ModelFolder,
    port: Annotated[int, typer.Option(help="Port on 127.0.0.1; 0 picks a free one.")] = 8000,
    shards: Annotated[int, typer.Option(help="User shards, each a deployment of its own.")] = 1,
) -> None:
    """Answer over HTTP until interrupted."""
    with api.serve(model, port=port, shards=shards) as url:
        print(f"Serving {model} at {url} (API: {url}/docs)", flush=True)
        threading.Event().wait()


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(app(arguments, prog_name="raysys", standalone_mode=False))
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (RaysysError, OSError) as error:
        if os.environ.get("RAYSYS_DEBUG"):
            raise
        message, status = f"error: {' '.join(str(error).splitlines())}", 1
    print(message, file=sys.stderr)
    sys.exit(status)
