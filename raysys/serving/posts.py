"""What a request's posts make of the stored items."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from raysys.data.columns import cell_text, plain
from raysys.data.patch import ItemPatch
from raysys.errors import InputError
from raysys.live.items import Item
from raysys.serving.router import ServedModel
from raysys.serving.schemas import LiveItem

MAX_KEPT_FIELDS = 1000  # that all of an item's posts may name together


class Posted(NamedTuple):
    rows: list[Item]  # those that have to be written
    created: list[str]
    changed: list[str]


def after_posts(posts: Sequence[LiveItem], before: Mapping[str, Item], served: ServedModel) -> Posted:
    columns, now = served.text_columns, time.time()
    said: dict[str, ItemPatch] = {}
    for number, post in enumerate(posts):
        earlier = said.get(post.id) or before[post.id].said
        item = said[post.id] = post.patch(columns).added_to(earlier, served.items[post.id], columns, now)
        if item.text == "" or not (item.text or item.removed or item.id in served.items):
            raise InputError(f"items.{number}: no text; give text or {', '.join(columns)}")
        if len(item.fields) > MAX_KEPT_FIELDS:
            raise InputError(f"items.{number}: with those posted before, it has more than {MAX_KEPT_FIELDS} attributes")

    posted = Posted([], [], [])
    for item in said.values():
        stored, as_trained = before[item.id], served.items[item.id]
        if (row := stored.saying(item)).content == stored.content:
            continue
        posted.rows.append(row)
        if item.id not in served.items and not stored.posted:
            posted.created.append(item.id)
        elif _as_users_see(item.over(as_trained)) != _as_users_see(stored.said.over(as_trained)):
            posted.changed.append(item.id)
    return posted


def _as_users_see(item: ItemPatch) -> tuple[object, ...]:
    """A table's `5` is a request's 5."""
    fields = {plain(name): cell_text(value) for name, value in item.fields.items() if value is not None}
    return item.text, fields, math.inf if item.expires is None else item.expires, bool(item.removed), item.published
