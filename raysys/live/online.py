"""FilterLLM's online metrics (its appendix D) for each model, from impressions joined with events."""

from typing import Any

import sqlalchemy as sa

from raysys.data.actions import CLICKS, PURCHASES
from raysys.live.database import Database

WINDOW_SECONDS = 7 * 24 * 3600
METRICS = ("cold_impressions", "cold_pv", "cold_pctr", "cold_gmv")


def online_metrics(database: Database) -> list[dict[str, Any]]:
    """An event is credited to the model that last showed that item to that user, if the item was cold to it."""
    events, shown, earlier = database.tables.events, database.tables.impressions, database.tables.impressions.alias()
    last_shown = sa.select(sa.func.max(earlier.c.number)).where(
        earlier.c.user_id == events.c.user_id,
        earlier.c.item_id == events.c.item_id,
        earlier.c.timestamp.between(events.c.received - WINDOW_SECONDS, events.c.received),
    )
    credited = events.join(shown, shown.c.number == last_shown.correlate(events).scalar_subquery())
    pair = sa.select(shown.c.model, shown.c.user_id, shown.c.item_id).where(shown.c.cold).distinct()

    def pairs_by_model(query: sa.Select) -> dict[str, int]:
        model = query.subquery().c.model
        return dict(map(tuple, database.rows(sa.select(model, sa.func.count()).group_by(model))))

    impressions = pairs_by_model(pair)
    clicks = pairs_by_model(pair.select_from(credited).where(sa.func.coalesce(events.c.type, CLICKS[0]).in_(CLICKS)))
    sales = sa.select(shown.c.model, sa.func.sum(events.c.value)).select_from(credited).group_by(shown.c.model)
    value = dict(map(tuple, database.rows(sales.where(shown.c.cold, events.c.type.in_(PURCHASES)))))
    found = []
    for (model,) in database.rows(
        sa.select(shown.c.model).group_by(shown.c.model).order_by(sa.func.min(shown.c.number))
    ):
        count, clicked = impressions.get(model, 0), clicks.get(model, 0)
        figures = count, clicked, clicked / count if count else None, float(value.get(model) or 0)
        found.append({"model": model, **dict(zip(METRICS, figures, strict=True))})
    return found
