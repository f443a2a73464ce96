"""Reading what earlier model formats stored differently."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from raysys.data.columns import ATTRIBUTES, EXPIRES, ITEM, PUBLISHED, REMOVED, TEXT
from raysys.items.trained import FIELDS, texts_table
from raysys.platform.locations import Location
from raysys.platform.parquet import load_parquet


def manifest_from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """With the settings under which today's code computes what that model was trained with."""
    # Of a pretrained model's sentence-transformers files, format 2 followed only the pooling.
    for section in ("encoder", "rerank"):
        _section(content, section)["full_pipeline"] = False
    return content


def _section(content: dict[str, Any], name: str) -> dict[str, Any]:
    """A damaged manifest is left as it is, for validation to describe."""
    settings = content.get("settings")
    section = settings.get(name) if isinstance(settings, dict) else None
    return section if isinstance(section, dict) else {}


def ids_up_to_format_8(folder: Location) -> pa.Array:
    return load_parquet(folder / "items.parquet", [ITEM])[ITEM].combine_chunks()


def texts_up_to_format_8(folder: Location) -> pa.Table:
    stored = load_parquet(folder / "items.parquet")
    return texts_table(stored[ITEM].to_pylist(), stored[TEXT].to_pylist())


def facts_up_to_format_8(folder: Location, stored_format: int) -> pa.Table:
    facts = load_parquet(folder / "facts.parquet")
    if stored_format == 2:  # it kept each attribute as a list of values
        stored = [json.loads(cell) for cell in facts[ATTRIBUTES].to_pylist()]
        fields = [json.dumps({name: "|".join(values) for name, values in item.items()}) for item in stored]
        facts = pa.table({FIELDS: fields, EXPIRES: facts[EXPIRES], REMOVED: [False] * len(stored)})
    return facts.append_column(PUBLISHED, pa.array(np.full(len(facts), np.nan))) if stored_format <= 4 else facts
