"""The `search` verb."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from raysys.config import verbs
from raysys.data.columns import ITEM, QUERY
from raysys.data.history import History, UsersEvents
from raysys.data.queries import Queries
from raysys.model.calls import Call, Lister
from raysys.model.loaded import LoadedModel
from raysys.model.tables import USERS_AT_ONCE, owners_at_once, ranked_table
from raysys.recommend.focus import Focus


def search_results(model: LoadedModel, arguments: verbs.Search) -> Iterator[pd.DataFrame]:
    call = Call.of(model, arguments, arguments.list_options, arguments.history, arguments.items)
    size, by_user = owners_at_once(USERS_AT_ONCE, min(arguments.k, call.items(model))), UsersEvents(call.events)
    tasks = ((queries, by_user.of(queries.users)) for queries in model.tables.queries(arguments.queries, size))
    return model.map(lambda model: partial(_table, Lister(call, model)), tasks)


def _table(lister: Lister, task: tuple[Queries, History]) -> pd.DataFrame:
    (texts, users), news = task
    lists = lister.lists(users, [""] * len(users), news, Focus.search(texts))
    return ranked_table(QUERY, texts, ITEM, ((it.ids, it.scores) for it in lists), user_id=users)
