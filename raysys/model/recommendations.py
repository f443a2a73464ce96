"""The `recommend` verb."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.config import verbs
from raysys.config.verbs import ListOptions
from raysys.data.columns import ITEM, PROFILE, USER, profile_text
from raysys.data.history import NOTHING, History, UsersEvents
from raysys.data.instants import moment_asked
from raysys.items.filters import ItemFilter
from raysys.items.updates import ItemUpdate
from raysys.model.later_items import recommender_after, updates_from
from raysys.model.loaded import LoadedModel
from raysys.model.tables import USERS_AT_ONCE, owners_at_once, ranked_table
from raysys.recommend.context import UserContext


class Task(NamedTuple):
    profiles: dict[str, str]  # by user id
    news: History  # those users' later events, by position and item id


class Call(NamedTuple):
    """What all of a call's tasks share."""

    wanted: ItemFilter
    options: ListOptions
    at: float | None
    updates: Sequence[ItemUpdate] = ()
    events: History = NOTHING  # of any users, by id


def recommendations(model: LoadedModel, arguments: verbs.Recommend) -> Iterator[pd.DataFrame]:
    wanted, at = model.tables.item_filter(arguments), moment_asked(arguments.at)
    events = model.tables.events(arguments.history).stamped(time.time() if at is None else at)
    call = Call(wanted, ListOptions.of(arguments), at, updates_from(model, arguments.items), events)
    size = owners_at_once(USERS_AT_ONCE, min(arguments.k, model.manifest.items + len(call.updates)))
    by_user = UsersEvents(events)
    tasks = (Task(profiles, by_user.of(list(profiles))) for profiles in model.tables.profiles(arguments.users, size))
    return model.map(partial(_Lists, call), tasks)


def one_recommendation(model: LoadedModel, arguments: verbs.RecommendOne) -> pd.DataFrame:
    user = "" if arguments.user_id is None else str(arguments.user_id)
    liked = list(map(str, arguments.history))
    task = Task({user: profile_text({PROFILE: arguments.profile}, [])}, History.named(np.zeros(len(liked), int), liked))
    call = Call(model.tables.item_filter(arguments), ListOptions.of(arguments), moment_asked(arguments.at))
    return _Lists(call, model)(task)


class _Lists:
    """What one process needs to answer the tasks of a call."""

    def __init__(self, call: Call, model: LoadedModel) -> None:
        self.model, self.options, self.at = model, call.options, call.at
        self.recommender = recommender_after(model, call.updates, call.events)
        self.recommender.catalogue.check(call.wanted)
        self.admitted = self.recommender.catalogue.admitted(call.wanted)

    def __call__(self, task: Task) -> pd.DataFrame:
        ids, profiles = list(task.profiles), list(task.profiles.values())
        users = UserContext.of(self.recommender.learned, self.model.shard.look_up(ids), profiles, task.news, self.at)
        lists = self.recommender.recommend(users, self.options, self.admitted)
        if reranker := self.model.reranker:
            lists = [reranker.rerank(listing, self.options.k) for listing in lists]
        evidence = ["+".join(listing.evidence) for listing in lists]
        return ranked_table(USER, ids, ITEM, ((listing.ids, listing.scores) for listing in lists), evidence=evidence)
