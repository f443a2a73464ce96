"""Reading the manifests of earlier model formats."""

from typing import Any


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
