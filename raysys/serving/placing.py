"""Placing stored items under a model, with the help of the encoder, the shards and the ranker."""

import numpy as np
import pandas as pd

from raysys.data.history import History
from raysys.live import events
from raysys.live.items import Found, Item, Placement
from raysys.serving.router import Pipeline
from raysys.serving.view import View

ROW_COST, PLACING_COST, LIKERS_COST = 4.0, 8.0, 32.0  # in the units of `text_cost`


async def place(pipeline: Pipeline, view: View, found: Found) -> Found:
    """A cold item is placed by its text, unless it has been, and by its likes. A warm one keeps its embedding."""
    served = await pipeline.served(view)
    is_warm = served.items.is_warm

    def has_own_text(item: Item) -> bool:
        return bool(item.text) and not (is_warm(item.id) and item.text == served.items[item.id].text)

    def is_placed(item: Item) -> bool:
        return not item.removed and (item.posted if is_warm(item.id) else bool(item.text) or item.id in served.items)

    found = [(item, Placement(own.placed if has_own_text(item) and not item.removed else None)) for item, own in found]
    wanted = [(item, own) for item, own in found if is_placed(item)]
    if not wanted:
        return found
    texts = [item.text if has_own_text(item) and not own.placed else None for item, own in wanted]
    liked = [item.id if item.revision and not is_warm(item.id) else None for item, _ in wanted]
    features, vectors = await _encoded(pipeline, view, [text for text in texts if text])
    texts_before = np.cumsum([0, *map(bool, texts)])

    async def place_piece(piece: slice) -> list[Placement]:
        new = {number: text for number, text in enumerate(texts[piece]) if text}
        own = slice(texts_before[piece.start], texts_before[piece.stop])
        searched = (features[own], vectors[own], await pipeline.simulate(view, vectors[own])) if new else None
        likers = await _likers(pipeline, view, {item: number for number, item in enumerate(liked[piece]) if item})
        return await pipeline.ranker.call("place", view, wanted[piece], new, searched, likers)

    costs = [
        ROW_COST + PLACING_COST * bool(text) + LIKERS_COST * bool(it) for text, it in zip(texts, liked, strict=True)
    ]
    made = dict(zip((item.id for item, _ in wanted), await pipeline.pacer.map(place_piece, costs), strict=True))
    return [(item, made.get(item.id, own)) for item, own in found]


async def _encoded(pipeline: Pipeline, view: View, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Features and vectors. The encoder is the slowest stage, so the others would gain little in pieces of its size."""
    if not texts:
        return np.zeros(0), np.zeros(0)

    async def encode_piece(piece: slice) -> list[tuple[np.ndarray, np.ndarray]]:
        return [await pipeline.encode(view, texts[piece])]

    costs = list(map((await pipeline.served(view)).cost_of, texts))
    features, vectors = map(np.concatenate, zip(*await pipeline.pacer.map(encode_piece, costs), strict=True))
    return features, vectors


async def _likers(pipeline: Pipeline, view: View, places: dict[str, int]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By each item's place: the embeddings and weights of those of its likers whom the model knows."""
    if not places or not len((news := await pipeline.store.read(events.item_histories, list(places))).user):
        return {}
    users, ids = pd.factorize(news.user)
    tables, trained = zip(*await pipeline.every_shard("likers", view, ids.tolist(), list(places)), strict=True)
    embeddings, opinions = np.sum(tables, 0), History.joined(trained).merge(news._replace(user=users)).opinions()
    counted = (opinions.weight > 0) & embeddings.any(1)[opinions.user]
    own = {item: counted & (opinions.item == item) for item in set(opinions.item[counted])}
    return {places[item]: (embeddings[opinions.user[it]], opinions.weight[it]) for item, it in own.items()}
