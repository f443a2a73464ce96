"""The `embed` verb."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from raysys.config import verbs
from raysys.data.columns import EMBEDDING, ITEM
from raysys.data.items import ItemTexts
from raysys.model.audiences import simulate
from raysys.model.loaded import LoadedModel
from raysys.model.tables import ITEMS_AT_ONCE


def embeddings(model: LoadedModel, arguments: verbs.Embed) -> Iterator[pd.DataFrame]:
    model.manifest.require_users("embed")
    return model.map(lambda model: partial(_table, model), model.tables.texts(arguments.items, ITEMS_AT_ONCE))


def _table(model: LoadedModel, items: ItemTexts) -> pd.DataFrame:
    batches = (model.embed(it.texts, it.features, it.audiences) for it in simulate(model, items.texts))
    return pd.DataFrame({ITEM: items.ids, EMBEDDING: [row for batch in batches for row in batch]})
