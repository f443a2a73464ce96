"""The `recommend` verb."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.config import verbs
from raysys.config.verbs import ListOptions
from raysys.data.columns import BECAUSE, ITEM, PROFILE, RANK, USER, profile_text
from raysys.data.history import History, UsersEvents
from raysys.model.calls import Call, Lister
from raysys.model.loaded import LoadedModel
from raysys.model.tables import USERS_AT_ONCE, owners_at_once, ranked_table
from raysys.recommend.focus import Focus


class Task(NamedTuple):
    profiles: dict[str, str]  # by user id
    news: History  # those users' later events, by position and item id
    viewing: list[list[str]]


def recommendations(model: LoadedModel, arguments: verbs.Recommend) -> Iterator[pd.DataFrame]:
    call = Call.of(model, arguments, ListOptions.of(arguments), arguments.history, arguments.items)
    size = owners_at_once(USERS_AT_ONCE, min(arguments.k, call.items(model)))
    by_user, viewing = UsersEvents(call.events), model.tables.viewing(arguments.viewing)
    tasks = (
        Task(profiles, by_user.of(list(profiles)), list(map(viewing, profiles)))
        for profiles in model.tables.profiles(arguments.users, size)
    )
    because = arguments.because
    return model.map(lambda model: partial(_table, Lister(call, model), because=because), tasks)


def one_recommendation(model: LoadedModel, arguments: verbs.RecommendOne) -> pd.DataFrame:
    user = "" if arguments.user_id is None else str(arguments.user_id)
    liked, viewing = list(map(str, arguments.history)), model.tables.viewing(arguments.viewing)
    profiles = {user: profile_text({PROFILE: arguments.profile}, [])}
    task = Task(profiles, History.named(np.zeros(len(liked), int), liked), [viewing(user)])
    return _table(Lister(Call.of(model, arguments, ListOptions.of(arguments)), model), task, because=arguments.because)


def _table(lister: Lister, task: Task, *, because: bool) -> pd.DataFrame:
    ids, profiles = list(task.profiles), list(task.profiles.values())
    lists = lister.lists(ids, profiles, task.news, Focus.viewing(task.viewing), because=because)
    evidence = ["+".join(listing.evidence) for listing in lists]
    table = ranked_table(USER, ids, ITEM, ((listing.ids, listing.scores) for listing in lists), evidence=evidence)
    if lister.options.offset:
        table[RANK] += lister.options.offset
    if because:
        named = [listing.because[item] for listing in lists for item in listing.ids]
        table[BECAUSE] = pd.Series(named, dtype=object)
    return table
