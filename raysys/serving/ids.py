"""Spaces around an id are padding in a CSV file. A write must not make a twin of `tent` out of `tent `.

Parquet files keep such spaces, so an id that is already known with them is taken as it is.
"""

from collections.abc import Container, Sequence

from raysys.errors import InputError
from raysys.live import events, items
from raysys.serving.router import Pipeline
from raysys.serving.view import View


async def check_item_ids(pipeline: Pipeline, view: View, ids: Sequence[str], field: str) -> None:
    """`field` names an id's place in the body, given its position."""
    if padded := _padded(ids):
        served, stored = await pipeline.served(view), await pipeline.store.read(items.by_id, view.model.name, padded)
        _refuse(ids, {item.id for item, _ in stored} | {it for it in padded if it in served.items}, field)


async def check_user_ids(pipeline: Pipeline, view: View, ids: Sequence[str], field: str) -> None:
    if padded := _padded(ids):
        stored, owned = (
            await pipeline.store.read(events.known_users, padded),
            await pipeline.every_shard("owned", view, padded),
        )
        _refuse(ids, stored.union(*owned), field)


def _padded(ids: Sequence[str]) -> list[str]:
    return list({it for it in ids if it != it.strip()})


def _refuse(ids: Sequence[str], known: Container[str], field: str) -> None:
    for number, it in enumerate(ids):
        if it != it.strip() and it not in known:
            raise InputError(f"{field.format(number)}: {it[:60]!r} starts or ends with white space; take it off")
