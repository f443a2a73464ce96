"""The `similar` verb."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from raysys.config import verbs
from raysys.data.columns import ITEM, SIMILAR
from raysys.data.history import NOTHING
from raysys.data.items import ItemTexts
from raysys.model.calls import Call, Lister
from raysys.model.loaded import LoadedModel
from raysys.model.tables import USERS_AT_ONCE, owners_at_once, ranked_table
from raysys.recommend.focus import Focus


def similar_items(model: LoadedModel, arguments: verbs.Similar) -> Iterator[pd.DataFrame]:
    call = Call.of(model, arguments, arguments.list_options, arguments.history)
    size = owners_at_once(USERS_AT_ONCE, min(arguments.k, model.manifest.items))
    tasks = model.tables.ids_or_texts(arguments.items, model.trained_items, size)
    return model.map(lambda model: partial(_table, Lister(call, model), arguments.kind), tasks)


def _table(lister: Lister, kind: verbs.Likeness, items: ItemTexts) -> pd.DataFrame:
    nobody = [""] * len(items.ids)
    lists = lister.lists(nobody, nobody, NOTHING, Focus.similar(kind, items.ids, items.texts))
    return ranked_table(ITEM, items.ids, SIMILAR, ((it.ids, it.scores) for it in lists))
