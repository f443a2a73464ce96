"""What a shop's rules can ask of an item: the values of its attributes."""

from collections.abc import Container, Mapping

from raysys.data.columns import LIST_SEPARATOR, cell_text, plain, value_text

MAX_VALUE = 256  # characters; a longer cell is prose, and no filter would name it


def values_of(cell: object) -> list[str]:
    """A cell such as `Comedy|Drama` counts as a list."""
    if cell is None:
        return []
    values = map(value_text, cell_text(cell).replace(LIST_SEPARATOR, "|").split("|"))
    return [value for value in values if 0 < len(value) <= MAX_VALUE]


def values_by_name(fields: Mapping[str, object], wanted: Container[str] | None = None) -> dict[str, list[str]]:
    """Under plain names, whatever their spellings. A field without a value is left out."""
    found: dict[str, list[str]] = {}
    for spelling, cell in fields.items():
        if (wanted is None or plain(spelling) in wanted) and (values := values_of(cell)):
            found.setdefault(plain(spelling), []).extend(values)
    return found
