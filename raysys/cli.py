"""The command line, which `jobs/` shares."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from raysys import api
from raysys.config import IMPRESSION_DAYS, ROLLBACK_HOURS, ReadSettings, Settings, parse_values, split_assignments
from raysys.errors import InputError, RaysysError, check_k

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer(
    help="Cold-start recommendation on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelFolder = Annotated[str, typer.Option(help="A model folder, or its s3:// URL.")]
Workers = Annotated[int | None, typer.Option(help="Spread users and rows over this many Ray actors each.")]
Items = Annotated[str, typer.Option(help="Table of item_id and text columns.")]
OutTable = Annotated[str, typer.Option(help="A .parquet, .csv, .tsv or .jsonl file to write.")]
K = Annotated[int, typer.Option("--k", help="Length of each list.")]
Columns = Annotated[list[str] | None, typer.Option("--column", help="ROLE=NAME, such as user_id=customer. Repeatable.")]
Headers = Annotated[
    list[str] | None, typer.Option("--header", help="TABLE=NAME,NAME... for a file with no header row. Repeatable.")
]
Encoding = Annotated[str | None, typer.Option(help="Encoding of text files, if not UTF-8.")]
ReadValues = Annotated[list[str] | None, typer.Option("--set", help="read.KEY=VALUE, for the tables. Repeatable.")]
DATABASE_HELP = "A postgresql:// or sqlite:/// URL, or an SQLite file."


def _read_values(columns: list[str] | None, headers: list[str] | None, encoding: str | None) -> dict[str, Any]:
    names = {table: _listed(names) for table, names in split_assignments(headers or [], "--header").items()}
    values = {"read.columns": split_assignments(columns or [], "--column"), "read.headers": names}
    return values | ({"read.encoding": encoding} if encoding else {})


def _read(
    columns: list[str] | None, headers: list[str] | None, encoding: str | None, values: list[str] | None
) -> ReadSettings:
    given = parse_values(values or [])
    if others := [key for key in given if not key.startswith("read.")]:
        raise InputError(f"--set {others[0]}: only read.* settings apply here; the others are set in training")
    return Settings().with_values(_read_values(columns, headers, encoding) | given).read


def _listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def _write(frames: Iterable["pd.DataFrame"], out: str) -> None:
    from raysys.data.output import write_table
    from raysys.store.locations import locate

    api.messages().print(f"Wrote {write_table(frames, locate(out)):,} rows to {out}")


@app.command()
def demo(encoder: Annotated[str | None, typer.Option(help="Another pretrained model.")] = None) -> None:
    """Train on a generated shop, serve it, and fetch a new item's audience over HTTP."""
    print(api.demo(encoder).to_string(index=False))


@app.command()
def train(
    interactions: Annotated[list[str], typer.Option(help="Table of user_id and item_id. Repeatable.")],
    items: Annotated[list[str], typer.Option(help="Table of item_id and text columns. Repeatable.")],
    out: Annotated[str, typer.Option(help="The model folder to write.")],
    users: Annotated[str | None, typer.Option(help="Table of user_id and profile columns.")] = None,
    config: Annotated[
        str | None, typer.Option(help="A YAML file, or a preset: default, fast, llm, paper, rerank.")
    ] = None,
    values: Annotated[list[str] | None, typer.Option("--set", help="KEY=VALUE for any setting. Repeatable.")] = None,
    text_columns: Annotated[str | None, typer.Option(help="Item columns to read, separated by commas.")] = None,
    user_embeddings: Annotated[str | None, typer.Option(help="Your recommender's user_id and embedding.")] = None,
    item_embeddings: Annotated[str | None, typer.Option(help="Your recommender's item_id and embedding.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    warm_start: Annotated[str | None, typer.Option(help="An earlier model to go on from.")] = None,
    from_export: Annotated[
        str | None, typer.Option(help="A service's export: add its events, items and erasures.")
    ] = None,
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
        warm_start=warm_start,
        from_export=from_export,
    )


@app.command()
def audience(
    model: ModelFolder,
    items: Items,
    out: OutTable,
    k: K = 20,
    exclude: Annotated[str | None, typer.Option(help="Leave out this table's user_ids.")] = None,
    workers: Workers = None,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
    values: ReadValues = None,
) -> None:
    """Write each item's likeliest users, with p(user | item)."""
    check_k(k)
    with api.distribute(model, workers, _read(columns, headers, encoding, values)) as loaded:
        _write(loaded.stream_audience(items, k, exclude or ()), out)


@app.command()
def embed(
    model: ModelFolder,
    items: Items,
    out: OutTable,
    workers: Workers = None,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
    values: ReadValues = None,
) -> None:
    """Write new items' embeddings in the backbone's space."""
    with api.distribute(model, workers, _read(columns, headers, encoding, values)) as loaded:
        _write(loaded.stream_embed(items), out)


@app.command()
def recommend(
    model: ModelFolder,
    users: Annotated[str, typer.Option(help="Table of user_id, and any profiles.")],
    out: OutTable,
    k: K = 20,
    history: Annotated[str | None, typer.Option(help="Further interactions, of known or unknown users.")] = None,
    items: Annotated[str | None, typer.Option(help="New items to rank with the others.")] = None,
    among: Annotated[str | None, typer.Option(help="Rank only this table's item_ids.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(help="A filter, like 'region=EU|UK, price<50'. Repeatable.")
    ] = None,
    spread: Annotated[float | None, typer.Option(help="Trade accuracy for exposure; try 0.2 to 1.")] = None,
    workers: Workers = None,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
    values: ReadValues = None,
) -> None:
    """Write each user's best items, warm and cold together."""
    check_k(k)
    with api.distribute(model, workers, _read(columns, headers, encoding, values)) as loaded:
        lists = loaded.stream_recommend(
            users, k, history=history, items=items, among=among, where=", ".join(where or []), spread=spread
        )
        _write(lists, out)


@app.command()
def evaluate(
    out: Annotated[str, typer.Option(help="The folder for metrics.json and report.html.")],
    model: Annotated[str | None, typer.Option(help="A model folder.")] = None,
    interactions: Annotated[str | None, typer.Option(help="Table with test rows, or with unseen likes.")] = None,
    users: Annotated[str | None, typer.Option(help="New users' profiles.")] = None,
    history: Annotated[str | None, typer.Option(help="New users' first likes.")] = None,
    truth: Annotated[str | None, typer.Option(help="The likes that came next.")] = None,
    recommendations: Annotated[str | None, typer.Option(help="Any system's lists, in place of --model.")] = None,
    items: Annotated[str | None, typer.Option(help="The items table, with those that came after training.")] = None,
    k: Annotated[int | None, typer.Option("--k", help="Length of each list; 20 for known users, otherwise 10.")] = None,
    split: Annotated[str | None, typer.Option(help="time or random: train anew on that split, and score it.")] = None,
    workers: Workers = None,
    columns: Columns = None,
    headers: Headers = None,
    encoding: Encoding = None,
    values: ReadValues = None,
) -> None:
    """Score a model or any system's lists beside baselines, and say why they fail."""
    read = _read(columns, headers, encoding, values)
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
        workers=workers,
        items=items,
        read=read,
    )
    from raysys.evaluation.report import headline

    print(headline(results))
    api.messages().print(f"Wrote {out.rstrip('/')}/report.html")


@app.command()
def serve(
    model: ModelFolder,
    host: Annotated[
        str, typer.Option(help="Beyond loopback it needs RAYSYS_READ_KEYS or RAYSYS_WRITE_KEYS.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free one.")] = 8000,
    shards: Annotated[int, typer.Option(help="User shards, each a deployment of its own.")] = 1,
    replicas: Annotated[int, typer.Option(help="Of the router, the encoder, the ranker and each shard.")] = 1,
    database: Annotated[
        str | None, typer.Option(help=f"{DATABASE_HELP} By default, raysys.db beside the model.")
    ] = None,
    impressions: Annotated[bool, typer.Option("--impressions", help="Log who was shown what.")] = False,
    impression_days: Annotated[float, typer.Option(help="Delete impressions after this long.")] = IMPRESSION_DAYS,
    rollback_hours: Annotated[
        float, typer.Option(help="Keep the copy of a model this long after a swap.")
    ] = ROLLBACK_HOURS,
) -> None:
    """Answer over HTTP until interrupted."""
    with api.serve(
        model,
        host=host,
        port=port,
        shards=shards,
        replicas=replicas,
        database=database,
        impressions=impressions,
        impression_days=impression_days,
        rollback_hours=rollback_hours,
    ) as url:
        print(f"Serving at {url} (API: {url}/docs)", flush=True)
        threading.Event().wait()


@app.command()
def export(
    database: Annotated[str, typer.Option(help=DATABASE_HELP, envvar="RAYSYS_DATABASE")],
    out: Annotated[str, typer.Option(help="The folder to write Parquet files to.")],
) -> None:
    """Write a service's items, events and impressions as tables, for the next training run."""
    for name, rows in api.export(database, out).items():
        api.messages().print(f"Wrote {rows:,} rows to {out.rstrip('/')}/{name}.parquet")


def main(arguments: list[str] | None = None) -> None:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Or a small command spends a quarter of its time looking for garbage among the libraries that it imports.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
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
