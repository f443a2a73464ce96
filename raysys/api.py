"""The Python verbs. They import what they need when called, so that `raysys --help` is instant."""

from __future__ import annotations  # or reading a signature would need the names that are not imported

import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysys.config import ReadSettings, verbs
from raysys.config.arguments import method_takes, takes
from raysys.errors import InputError
from raysys.platform.console import messages

if TYPE_CHECKING:
    from pandas import DataFrame

    from raysys.model.folder import ModelFolder
    from raysys.model.loaded import LoadedModel

DEMO_ITEM = "Waterproof two-person shelter for mountain treks"


class Model:
    """A trained model, as `train`, `load` and `distribute` give it."""

    def __init__(self, loaded: LoadedModel) -> None:
        self.loaded, self.folder, self.manifest = loaded, loaded.saved.folder, loaded.manifest
        self.name, self.settings = loaded.manifest.name, loaded.settings

    @method_takes(verbs.Audience)
    def audience(self, arguments: verbs.Audience) -> DataFrame:
        """Each item's likeliest users: item_id, rank, user_id and score, which is p(user | item).

        In a list of texts, the positions serve as ids.
        """
        from raysys.model.audiences import audiences

        return _joined(audiences(self.loaded, arguments))

    @method_takes(verbs.Embed)
    def embed(self, arguments: verbs.Embed) -> DataFrame:
        """item_id and embedding, in the backbone's space, of items taken as new."""
        from raysys.model.embeddings import embeddings

        return _joined(embeddings(self.loaded, arguments))

    @method_takes(verbs.Recommend)
    def recommend(self, arguments: verbs.Recommend) -> DataFrame:
        """Each user's best items that they have not met: user_id, rank, item_id, score and the evidence used."""
        from raysys.model.recommendations import recommendations

        return _joined(recommendations(self.loaded, arguments))

    @method_takes(verbs.RecommendOne)
    def recommend_one(self, arguments: verbs.RecommendOne) -> DataFrame:
        """`recommend` for one user, without the cost of reading tables."""
        from raysys.model.recommendations import one_recommendation

        return one_recommendation(self.loaded, arguments)

    @method_takes(verbs.Similar)
    def similar(self, arguments: verbs.Similar) -> DataFrame:
        """For each item, others that are like it or go with it: item_id, rank, similar_id and score."""
        from raysys.model.similar import similar_items

        return _joined(similar_items(self.loaded, arguments))

    @method_takes(verbs.Search)
    def search(self, arguments: verbs.Search) -> DataFrame:
        """The items that answer each query: query, rank, item_id, score, and the user_id whose taste ordered them."""
        from raysys.model.search import search_results

        return _joined(search_results(self.loaded, arguments))

    @method_takes(verbs.Scoring)
    def evaluate(self, arguments: verbs.Scoring) -> dict[str, Any]:
        """Score known users on the unseen likes of `interactions`, and new users on `truth`, beside baselines."""
        from raysys.evaluation.tables import evaluate_tables

        return evaluate_tables(self.loaded, arguments)


@takes(verbs.Train)
def train(arguments: verbs.Train) -> Model:
    """Train a model and save it. Tables are DataFrames, paths, s3:// URLs or lists of paths."""
    from raysys.training.job import run_training

    return _in_process(run_training(arguments), None)


def load(model: verbs.Place, read: ReadSettings | None = None) -> Model:
    """Open a model folder. The model answers in this process, without Ray.

    `read` says how tables are read. Columns named in training are recognised without it.
    """
    from raysys.model.folder import open_model

    return _in_process(open_model(model).verify(), read)


@contextmanager
def distribute(model: verbs.Place, workers: int | None, read: ReadSettings | None = None) -> Iterator[Model]:
    """A model for a `with` block, whose users and work are spread over Ray actors. With None, it is just `load`."""
    if workers is None:
        yield load(model, read)
        return
    from raysys.cluster.distributed import distributed
    from raysys.model.folder import open_model

    with distributed(open_model(model).verify(), workers, read) as loaded:
        yield Model(loaded)


@takes(verbs.Evaluate)
def evaluate(arguments: verbs.Evaluate) -> dict[str, Any]:
    """Score a model, or any system's `recommendations`, and write metrics.json and report.html to `out`."""
    if arguments.model is None or arguments.recommendations is not None:
        from raysys.evaluation.external import evaluate_recommendations

        return evaluate_recommendations(arguments)
    if arguments.split is not None:
        return _evaluate_on_split(load(arguments.model, arguments.read), arguments)
    with distribute(arguments.model, arguments.workers, arguments.read) as model:
        return model.evaluate(**vars(verbs.Scoring.of(arguments)))


@takes(verbs.Serve)
def serve(arguments: verbs.Serve) -> AbstractContextManager[str]:
    """Serve a model for the length of a `with` block, which receives the URL."""
    from raysys.serving.run import running

    return running(arguments)


@takes(verbs.Export)
def export(arguments: verbs.Export) -> dict[str, int]:
    """Write a service's items, events, impressions, removed users and online metrics to a folder; count their rows."""
    from raysys.live.export import export_tables
    from raysys.platform.locations import locate

    return export_tables(arguments.database, locate(arguments.out))


@takes(verbs.Demo)
def demo(arguments: verbs.Demo) -> DataFrame:
    """Train on a generated shop, serve it, and return a new item's audience as fetched over HTTP."""
    import httpx
    import pandas as pd

    from raysys.cluster.session import ray_session
    from raysys.data.generated import generate

    say = messages().print
    say("Training on a generated shop. No user or item is real; a user's id names their planted taste.")
    settings = {"train.epochs": 2, "ranking.steps": 100, "data.split": "random", "data.refit": False}
    if arguments.encoder:
        settings["encoder.model"] = arguments.encoder
    with tempfile.TemporaryDirectory(prefix="raysys-demo-") as folder, ray_session():
        model = train(*generate(), Path(folder, "model"), config="fast", settings=settings)
        say("Starting Ray Serve with 2 user shards")
        with serve(model.folder, port=0, shards=2, database=f"{folder}/raysys.db") as url:
            say(f'POST {url}/v1/audience for the new item "{DEMO_ITEM}"')
            body = {"items": [{"id": "new", "text": DEMO_ITEM}], "k": 10}
            reply = httpx.post(f"{url}/v1/audience", json=body, timeout=60, trust_env=False).raise_for_status()
    return pd.DataFrame(reply.json()["results"][0]["users"]).rename(columns={"id": "user_id"})


def _in_process(saved: ModelFolder, read: ReadSettings | None) -> Model:
    from raysys.cluster.devices import usable_device
    from raysys.model.loaded import LoadedModel

    return Model(LoadedModel(saved, usable_device(), read))


def _joined(frames: Iterable[DataFrame]) -> DataFrame:
    import pandas as pd

    first, *more = frames
    return pd.concat([first, *more], ignore_index=True) if more else first


def _evaluate_on_split(model: Model, arguments: verbs.Evaluate) -> dict[str, Any]:
    """Train the model's settings anew on that split of the interactions, and report what training held out."""
    from raysys.platform.locations import remove

    interactions, items = arguments.interactions, arguments.items
    if (
        arguments.split not in ("time", "random")
        or interactions is None
        or items is None
        or arguments.k not in (None, 20)
    ):
        raise InputError("--split is time or random, needs --interactions and --items, and scores the top 20")
    if model.manifest.imported_backbone:
        raise InputError("--split cannot refit imported embeddings; train with them and --set data.split=time")
    read = arguments.read.model_dump(exclude_defaults=True) if arguments.read else {}
    values = {"data.split": arguments.split, "data.refit": False, "read": read}
    # Beside the model, since a cluster's workers need storage that they share.
    scratch = model.folder.with_name(f".raysys-{uuid.uuid4().hex}")
    try:
        trial = train(
            interactions, items, scratch / "model", users=arguments.users, config=model.settings, settings=values
        )
        return trial.evaluate(k=arguments.k, out=arguments.out)
    finally:
        remove(scratch)
