"""Reading what earlier model formats stored differently."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import pyarrow as pa

from raysys.data.columns import ATTRIBUTES, EXPIRES, REMOVED
from raysys.items.trained import FIELDS

T = TypeVar("T")

# Formats 2 and 3 kept the known users' scorer in a file of its own, and the new users' with their network.
# They did not name their signals, which were always these.
BLEND = "blend.safetensors"
KNOWN_SIGNALS = (
    *("audience", "embeddings", "regressed", "borrowed"),
    *("collaborative", "semantic", "lexical", "popularity", "activity"),
)
NEW_SIGNALS = (*KNOWN_SIGNALS, "next_likes", "history_similarity", "profile_similarity", "bm25", "novelty")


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


def facts_from_format_2(facts: pa.Table) -> pa.Table:
    """It kept each attribute as a list of values."""
    stored = [json.loads(cell) for cell in facts[ATTRIBUTES].to_pylist()]
    fields = [json.dumps({name: "|".join(values) for name, values in item.items()}) for item in stored]
    return pa.table({FIELDS: fields, EXPIRES: facts[EXPIRES], REMOVED: [False] * len(stored)})


def scorer_weights_from_format_3(weights: Mapping[str, T]) -> dict[str, T]:
    """It numbered the networks for warm and for cold items."""
    return {{"0": "warm", "1": "cold"}[name[0]] + name[1:]: weight for name, weight in weights.items()}
