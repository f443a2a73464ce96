"""What the verbs that list items have in common."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from raysys.config.verbs import Filters, ListOptions
from raysys.data.history import History
from raysys.data.instants import moment_asked
from raysys.data.tables import Source
from raysys.items.filters import ItemFilter
from raysys.items.updates import ItemUpdate
from raysys.model.later_items import recommender_after, updates_from
from raysys.model.loaded import LoadedModel
from raysys.recommend.context import UserContext
from raysys.recommend.focus import Focus, is_personal
from raysys.recommend.listing import Listing
from raysys.recommend.lists import listings


class Call(NamedTuple):
    """What all of a call's tasks share."""

    wanted: ItemFilter
    options: ListOptions
    at: float | None
    updates: Sequence[ItemUpdate]
    events: History  # of any users, by id

    @classmethod
    def of(
        cls,
        model: LoadedModel,
        filters: Filters,
        options: ListOptions,
        history: Source | None = None,
        items: Source | None = None,
    ) -> Call:
        wanted, at = model.tables.item_filter(filters), moment_asked(options.at)
        events = model.tables.events(history).stamped(time.time() if at is None else at)
        return cls(wanted, options, at, updates_from(model, items), events)

    def items(self, model: LoadedModel) -> int:
        """At most."""
        return model.manifest.items + len(self.updates)


class Lister:
    """What one process needs to answer the tasks of a call."""

    def __init__(self, call: Call, model: LoadedModel) -> None:
        self.model, self.options, self.at = model, call.options, call.at
        self.recommender = recommender_after(model, call.updates, call.events)
        self.recommender.catalogue.check(call.wanted)
        self.admitted = self.recommender.catalogue.admitted(call.wanted)

    def lists(
        self, ids: list[str], profiles: list[str], news: History, focus: Focus | None, *, because: bool = False
    ) -> list[Listing]:
        """`news` are the users' later events, by position and item id."""
        users = UserContext.of(self.recommender.learned, self.model.shard.look_up(ids), profiles, news, self.at)
        lists = listings(self.recommender, users, self.options, self.admitted, focus, because=because)
        if is_personal(focus) and (reranker := self.model.reranker):
            return [reranker.rerank(listing, self.options.page) for listing in lists]
        return lists
