"""A model's trained items in its folder. This needs no PyTorch, so a router can read them."""

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import safe_open

from raysys.data.columns import ITEM
from raysys.items.trained import TrainedItems
from raysys.model import folder as files
from raysys.model.folder import ModelFolder
from raysys.model.upgrade import facts_from_format_2
from raysys.platform.locations import fetched


def load_trained_items(saved: ModelFolder) -> TrainedItems:
    with fetched(saved.files / files.ITEMS) as file:
        texts = pq.read_table(file)
    with fetched(saved.files / files.FACTS) as file:
        facts = pq.read_table(file)
    with fetched(saved.files / files.CATALOGUE) as file:
        likes = safe_open(file, "np").get_tensor("likes")
    return TrainedItems(texts, facts_from_format_2(facts) if saved.manifest.format == 2 else facts, likes)


def load_item_ids(saved: ModelFolder) -> pa.Array:
    with fetched(saved.files / files.ITEMS) as file:
        return pq.read_table(file, columns=[ITEM])[ITEM].combine_chunks()
