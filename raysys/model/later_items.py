"""Items and events that tables add to a model, or change in it, for the length of one call."""

from collections.abc import Sequence
from functools import partial

from raysys.data.history import NOTHING, History
from raysys.data.items import ItemTexts
from raysys.data.tables import Source
from raysys.items.updates import ItemUpdate, Placed
from raysys.model.audiences import simulate
from raysys.model.loaded import LoadedModel
from raysys.model.tables import ITEMS_AT_ONCE
from raysys.platform.ranges import slices
from raysys.recommend.recommender import Recommender


def updates_from(model: LoadedModel, items: Source | None) -> list[ItemUpdate]:
    if items is None:
        return []
    said = model.tables.patches(items, model.trained_items)
    news = [item for item in said if item.text and not item.removed and model.catalogue.is_news(item.id, item.text)]
    tasks = (ItemTexts.of(news[batch]) for batch in slices(len(news), ITEMS_AT_ONCE))
    placed: dict[str, Placed] = {}
    for found in model.map(lambda model: partial(_placed, model), tasks):
        placed |= found
    return [ItemUpdate(item, placed.get(item.id)) for item in said]


def recommender_after(model: LoadedModel, updates: Sequence[ItemUpdate], events: History = NOTHING) -> Recommender:
    """The model's own stays as it was trained."""
    recommender = model.new_recommender() if updates else model.recommender
    for update in updates:
        recommender.catalogue.update(update)
    if not len(events.user):
        return recommender
    return Recommender(recommender.learned._replace(catalogue=recommender.catalogue.after(events)), recommender.scorer)


def _placed(model: LoadedModel, items: ItemTexts) -> dict[str, Placed]:
    placed = [values for searched in simulate(model, items.texts) for values in model.place(*searched)]
    return dict(zip(items.ids, placed, strict=True))
