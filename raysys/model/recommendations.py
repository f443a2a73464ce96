"""The `recommend` verb."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.config import verbs
from raysys.config.verbs import ListOptions
from raysys.data.columns import ITEM, PROFILE, USER, profile_text
from raysys.data.history import NOTHING, History
from raysys.items.filters import ItemFilter
from raysys.items.updates import ItemUpdate
from raysys.model.later_items import recommender_after, updates_from
from raysys.model.loaded import LoadedModel
from raysys.model.tables import USERS_AT_ONCE, owners_at_once, ranked_table
from raysys.recommend.context import UserContext


class Task(NamedTuple):
    profiles: dict[str, str]  # by user id
    news: History  # those users' later events, by position and item id


def recommendations(model: LoadedModel, arguments: verbs.Recommend) -> Iterator[pd.DataFrame]:
    wanted, events = model.tables.item_filter(arguments), model.tables.events(arguments.history)
    updates = updates_from(model, arguments.items)
    size = owners_at_once(USERS_AT_ONCE, min(arguments.k, model.manifest.items + len(updates)))
    tasks = (Task(profiles, events.of(list(profiles))) for profiles in model.tables.profiles(arguments.users, size))
    return model.map(partial(_Lists, updates, wanted, ListOptions.of(arguments)), tasks)


def one_recommendation(model: LoadedModel, arguments: verbs.RecommendOne) -> pd.DataFrame:
    user = "" if arguments.user_id is None else str(arguments.user_id)
    liked = list(map(str, arguments.history))
    task = Task({user: profile_text({PROFILE: arguments.profile}, [])}, History.named(np.zeros(len(liked), int), liked))
    return _Lists([], model.tables.item_filter(arguments), ListOptions.of(arguments), model)(task)


class _Lists:
    """What one process needs to answer the tasks of a call."""

    def __init__(self, updates: list[ItemUpdate], wanted: ItemFilter, options: ListOptions, model: LoadedModel) -> None:
        self.model, self.options, self.recommender = model, options, recommender_after(model, updates)
        self.recommender.catalogue.check(wanted)
        self.admitted = self.recommender.catalogue.admitted(wanted)

    def __call__(self, task: Task) -> pd.DataFrame:
        ids, shard = list(task.profiles), self.model.shard
        later = task.news.opinions_after(shard.events(ids) if len(task.news.user) else NOTHING)
        users = UserContext.of(self.recommender.learned, shard.look_up(ids), list(task.profiles.values()), later)
        lists = self.recommender.recommend(users, self.options, self.admitted)
        if reranker := self.model.reranker:
            lists = [reranker.rerank(listing, self.options.k) for listing in lists]
        evidence = ["+".join(listing.evidence) for listing in lists]
        return ranked_table(USER, ids, ITEM, ((listing.ids, listing.scores) for listing in lists), evidence=evidence)
