"""Reading what earlier model formats stored differently."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from raysys.data.columns import ATTRIBUTES, EXPIRES, PUBLISHED, REMOVED
from raysys.items.trained import FIELDS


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


def current_facts(facts: pa.Table, stored_format: int) -> pa.Table:
    if stored_format == 2:  # it kept each attribute as a list of values
        stored = [json.loads(cell) for cell in facts[ATTRIBUTES].to_pylist()]
        fields = [json.dumps({name: "|".join(values) for name, values in item.items()}) for item in stored]
        facts = pa.table({FIELDS: fields, EXPIRES: facts[EXPIRES], REMOVED: [False] * len(stored)})
    return facts.append_column(PUBLISHED, pa.array(np.full(len(facts), np.nan))) if stored_format <= 4 else facts
