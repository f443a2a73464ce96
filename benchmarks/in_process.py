"""The windows of `benchmarks.replay`, with a recommender in this process that follows them as the service would."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import raysys
from benchmarks.replay import WINDOWS, K, Window, timed_log, windows_of
from raysys.config.verbs import ListOptions
from raysys.data.history import History, UsersEvents
from raysys.model.later_items import updates_from
from raysys.model.loaded import LoadedModel
from raysys.recommend.context import UserContext
from raysys.recommend.focus import Focus
from raysys.recommend.lists import listings
from raysys.recommend.recommender import Recommender


class Shop(NamedTuple):
    """At the start of a window."""

    model: LoadedModel
    recommender: Recommender
    news: UsersEvents  # since training
    window: Window

    def lists(self, users: Sequence[str], focus: Focus | None = None, **options: object) -> list[list[str]]:
        fitted, news = self.model.shard.look_up(users), self.news.of(users)
        context = UserContext.of(self.recommender.learned, fitted, None, news, self.window.start.timestamp())
        wanted = ListOptions(K, **options)  # type: ignore[arg-type]
        return [
            it.ids for it in listings(self.recommender, context, wanted, self.recommender.catalogue.available, focus)
        ]


def shops(folder: Path, data: Path, *, tuning: bool) -> Iterator[Shop]:
    """For the earlier half of the windows, on which constants are chosen, or else for the later."""
    events, items, edges = timed_log(data, earlier=False)
    model, news = raysys.load(folder).loaded, list[History]()
    later = items[items["appears"] >= edges[0]].assign(published_at=items["appears"]).drop(columns="appears")
    waiting, recommender = {it.said.id: it for it in updates_from(model, later)}, model.new_recommender()
    for number, window in enumerate(windows_of(events, items, edges, repeats=False)):
        for item in sorted(waiting.keys() & set(window.items["item_id"])):
            recommender.catalogue.update(waiting.pop(item))
        if tuning == (number < WINDOWS // 2):
            yield Shop(model, recommender, UsersEvents(History.joined(news)), window)
        news.append(model.tables.events(window.events))
        recommender.catalogue.observe(news[-1])
