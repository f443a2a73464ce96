"""A model's trained items in its folder. This needs no PyTorch, so a router can read them."""

import pyarrow as pa
from safetensors import safe_open

from raysys.data.columns import ITEM
from raysys.items.trained import TrainedItems, attributes_of
from raysys.model import folder as files
from raysys.model.folder import ModelFolder
from raysys.model.upgrade import facts_up_to_format_8, ids_up_to_format_8, texts_up_to_format_8
from raysys.platform.arrow import load_arrow, save_arrow, whole
from raysys.platform.locations import Location, fetched


def save_texts(trained: TrainedItems, folder: Location, *, with_words: bool) -> None:
    save_arrow(trained.table, folder / files.ITEMS)
    if with_words:
        save_arrow(trained.word_lists(), folder / files.WORDS)


def save_facts(facts: pa.Table, folder: Location) -> None:
    save_arrow(facts, folder / files.FACTS)
    save_arrow(attributes_of(facts), folder / files.VALUES)


def load_trained_items(saved: ModelFolder) -> TrainedItems:
    with fetched(saved.files / files.CATALOGUE) as file:
        likes = safe_open(file, "np").get_tensor("likes")
    if saved.manifest.format <= 8:
        facts = facts_up_to_format_8(saved.files, saved.manifest.format)
        return TrainedItems(texts_up_to_format_8(saved.files), facts, likes)
    texts, facts, attributes = (load_arrow(saved.files / name) for name in (files.ITEMS, files.FACTS, files.VALUES))
    words = load_arrow(saved.files / files.WORDS) if files.WORDS in saved.manifest.files else None
    return TrainedItems(texts, facts, likes, attributes, words)


def load_item_ids(saved: ModelFolder) -> pa.Array:
    if saved.manifest.format <= 8:
        return ids_up_to_format_8(saved.files)
    return whole(load_arrow(saved.files / files.ITEMS)[ITEM])
