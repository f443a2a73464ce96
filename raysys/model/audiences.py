"""The `audience` verb, and the search from texts to users that the other verbs build on."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.audience.merge import Audiences, merge
from raysys.config import verbs
from raysys.data.columns import ITEM, USER
from raysys.data.items import ItemTexts
from raysys.model.loaded import LoadedModel
from raysys.model.tables import ITEMS_AT_ONCE, owners_at_once, ranked_table
from raysys.platform.ranges import slices

SEARCHED_AT_ONCE = 256


class Searched(NamedTuple):
    texts: list[str]
    features: np.ndarray
    vectors: np.ndarray
    audiences: Audiences


def audiences(model: LoadedModel, arguments: verbs.Audience) -> Iterator[pd.DataFrame]:
    model.manifest.require_users("audience")
    k, excluded = arguments.k, model.tables.excluded_users(arguments.exclude)
    tasks = model.tables.texts(arguments.items, owners_at_once(ITEMS_AT_ONCE, min(k, model.manifest.users)))
    return model.map(lambda model: partial(_table, model, k, excluded), tasks)


def search(
    model: LoadedModel, texts: list[str], k: int, excluded: Sequence[str] = (), *, with_embeddings: bool
) -> Iterator[Searched]:
    features, vectors = model.network(texts)
    for batch in slices(len(texts), SEARCHED_AT_ONCE):
        found = model.shard.search(vectors[batch], k, with_embeddings, excluded)
        yield Searched(texts[batch], features[batch], vectors[batch], merge([found], model.manifest.users, k))


def simulate(model: LoadedModel, texts: list[str]) -> Iterator[Searched]:
    """With the users that placing an item needs."""
    return search(model, texts, model.settings.cold.pool, with_embeddings=True)


def _table(model: LoadedModel, k: int, excluded: list[str], items: ItemTexts) -> pd.DataFrame:
    found = (searched.audiences for searched in search(model, items.texts, k, excluded, with_embeddings=False))
    lists = (row for batch in found for row in zip(batch.ids, batch.probabilities, strict=True))
    return ranked_table(ITEM, items.ids, USER, lists)
