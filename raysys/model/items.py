"""A model's trained items in its folder. This needs no PyTorch, so a router can read them."""

import pyarrow as pa
from safetensors import safe_open

from raysys.data.columns import ITEM
from raysys.items.trained import TrainedItems
from raysys.model import folder as files
from raysys.model.folder import ModelFolder
from raysys.model.upgrade import current_facts
from raysys.platform.locations import fetched
from raysys.platform.parquet import load_parquet


def load_trained_items(saved: ModelFolder) -> TrainedItems:
    texts, facts = load_parquet(saved.files / files.ITEMS), load_parquet(saved.files / files.FACTS)
    with fetched(saved.files / files.CATALOGUE) as file:
        likes = safe_open(file, "np").get_tensor("likes")
    return TrainedItems(texts, current_facts(facts, saved.manifest.format), likes)


def load_item_ids(saved: ModelFolder) -> pa.Array:
    return load_parquet(saved.files / files.ITEMS, [ITEM])[ITEM].combine_chunks()
