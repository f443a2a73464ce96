"""What a shop's rules can ask of an item: the values of its attributes."""

from raysys.data.columns import LIST_SEPARATOR, cell_text, value_text

MAX_VALUE = 256  # characters; a longer cell is prose, and no filter would name it


def values_of(cell: object) -> list[str]:
    """A cell such as `Comedy|Drama` counts as a list."""
    if cell is None:
        return []
    values = map(value_text, cell_text(cell).replace(LIST_SEPARATOR, "|").split("|"))
    return [value for value in values if 0 < len(value) <= MAX_VALUE]
