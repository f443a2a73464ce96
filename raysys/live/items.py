"""Stored items, and their placement under each model.

An item's `version` says when anything about it last changed. Its `revision` counts changes to its likes: a placement
made at an earlier revision is out of date. An item that events name has a row even if it was never posted.
"""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from raysys.data.patch import ItemPatch
from raysys.live.database import Database
from raysys.live.state import ModelRef, Write, writing

CHECKED = 1 << 15  # versions at once, so that no query reads every item


class Item(NamedTuple):
    """A row. Its content is all that has been said of the item, over whichever model is served."""

    id: str
    text: str | None = None  # None leaves the trained text
    attributes: str | None = None  # JSON
    expires_at: float | None = None
    posted: bool = False
    removed: bool = False
    restored: bool = False  # brought back, even if a model was trained with it removed
    published_at: float | None = None
    revision: int = 0
    version: int = 0

    @property
    def content(self) -> tuple[Any, ...]:
        return self.text, self.attributes, self.expires_at, self.posted, self.removed, self.restored, self.published_at

    @property
    def said(self) -> ItemPatch:
        removed = self.removed if self.removed or self.restored else None
        return ItemPatch(
            self.id, self.text, json.loads(self.attributes or "{}"), self.expires_at, removed, self.published_at
        )

    def saying(self, said: ItemPatch) -> Item:
        content = said.text, json.dumps(said.fields), said.expires, True, bool(said.removed), said.removed is False
        return Item(self.id, *content, said.published, self.revision, self.version)


class Placement(NamedTuple):
    """Both are None for an item that stays as it was trained. A warm item is placed only for a new text."""

    placed: bytes | None = None  # its catalogue rows, from the text alone
    embedding: bytes | None = None  # float32, moved by its likes


Found = list[tuple[Item, Placement]]


def _joined(database: Database, model: str, *, with_rows: bool = True) -> sa.Select:
    items, placements = database.tables.items, database.tables.placements
    columns = *(items.c[name] for name in Item._fields), placements.c.placed if with_rows else sa.null()
    own = (placements.c.item_id == items.c.id) & (placements.c.model == model)
    return sa.select(*columns, placements.c.embedding).select_from(items.outerjoin(placements, own))


def _found(database: Database, query: sa.Select) -> Found:
    return [(Item(*row[:-2]), Placement(*row[-2:])) for row in database.rows(query)]


def by_id(database: Database, model: str, ids: Sequence[str]) -> Found:
    return _found(database, _joined(database, model).where(database.tables.items.c.id.in_(ids)))


def changed_since(database: Database, model: str, version: int, limit: int, *, with_rows: bool = True) -> Found:
    column, query = database.tables.items.c.version, _joined(database, model, with_rows=with_rows)
    return _found(database, query.where(column > version).order_by(column).limit(limit))


def out_of_date(database: Database, model: str, version: int, limit: int) -> Found:
    """The first items of the CHECKED versions after `version` whose placement is missing, or older than their likes."""
    items, placements = database.tables.items, database.tables.placements
    stale = ~items.c.removed & (sa.func.coalesce(placements.c.revision, -1) < items.c.revision)
    query = _joined(database, model).where(items.c.version.between(version + 1, version + CHECKED), stale)
    return _found(database, query.order_by(items.c.version).limit(limit))


def _stored(database: Database, write: Write, ids: Sequence[str]) -> dict[str, Item]:
    items = database.tables.items
    rows = write.execute(sa.select(*(items.c[name] for name in Item._fields)).where(items.c.id.in_(ids)))
    return {item: Item(item) for item in ids} | {row.id: Item(*row) for row in rows}


def _save(database: Database, write: Write, items: Sequence[Item]) -> None:
    rows = [item._replace(version=write.next_version())._asdict() for item in items]
    database.upsert(write.connection, database.tables.items, rows)


def _save_placements(database: Database, write: Write, model: str, found: Found) -> None:
    rows = [{"item_id": it.id, "model": model, "revision": it.revision, **own._asdict()} for it, own in found]
    database.upsert(write.connection, database.tables.placements, rows)


def put(database: Database, before: Sequence[Item], after: Mapping[ModelRef, Found]) -> bool:
    """Store items with their placement for each served model. False if either has changed since it was read."""
    placements, wanted = database.tables.placements, [item for item, _ in next(iter(after.values()))]
    with writing(database) as write:
        stored = _stored(database, write, [item.id for item in before])
        if write.state.serving != list(after) or any(stored[item.id].content != item.content for item in before):
            return False
        _save(database, write, [item._replace(revision=stored[item.id].revision) for item in wanted])
        write.execute(placements.delete().where(placements.c.item_id.in_(list(stored))))
        for model, found in after.items():
            _save_placements(database, write, model.name, found)
    return True


def refresh(database: Database, model: str, found: Found) -> None:
    """Store newer placements of items whose content is still what they were made from."""
    placements = database.tables.placements
    with writing(database) as write:
        stored = _stored(database, write, [item.id for item, _ in found])
        own = (placements.c.model == model) & placements.c.item_id.in_(list(stored))
        made = dict(write.execute(sa.select(placements.c.item_id, placements.c.revision).where(own)).all())
        found = [
            (item, placement)
            for item, placement in found
            if stored[item.id].content == item.content and made.get(item.id, -1) < item.revision
        ]
        _save_placements(database, write, model, found)
        _save(database, write, [stored[item.id] for item, placement in found if placement.embedding])


def note_likes_changed(database: Database, write: Write, ids: Sequence[str]) -> None:
    stored = _stored(database, write, ids).values()
    _save(database, write, [item._replace(revision=item.revision + 1) for item in stored])


def remove(database: Database, ids: Sequence[str]) -> None:
    """The text stays, since the item's events may still train a model."""
    with writing(database) as write:
        _remove(database, write, ids)


def _remove(database: Database, write: Write, ids: Sequence[str]) -> None:
    placements, stored = database.tables.placements, _stored(database, write, ids).values()
    _save(database, write, [item._replace(removed=True) for item in stored if not item.removed])
    write.execute(placements.delete().where(placements.c.item_id.in_(ids)))


def remove_expired(database: Database, limit: int) -> None:
    items = database.tables.items
    expired = sa.select(items.c.id).where(items.c.removed == sa.false(), items.c.expires_at <= time.time()).limit(limit)
    if database.rows(expired):
        with writing(database) as write:
            _remove(database, write, write.execute(expired).scalars().all())
