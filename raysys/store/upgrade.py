"""Reading the manifests of earlier model formats."""

from typing import Any


def manifest_from_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """With the settings under which today's code computes what that model was trained with."""
    return content
