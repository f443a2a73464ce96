"""The one rule for updating an item. Tables, exports, Python and HTTP all go through it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from raysys.data.columns import TEXT, cell_text, plain

JOINT = ". "  # between the columns of a text
TITLES = ("title", "name")


class ItemPatch(NamedTuple):
    """What is said of an item; what is None, or not among the fields, is left unsaid.

    An item is itself a patch: all that has been said of it, over nothing.
    """

    id: str
    text: str | None = None  # the whole of it
    fields: Mapping[str, object] = {}  # text columns and attributes, under any spelling; a value of None deletes one
    expires: float | None = None  # seconds since 1970, or infinity for never
    removed: bool | None = None
    published: float | None = None  # seconds since 1970
    text_cells: Mapping[str, str] = {}  # by the plain name of their column

    @classmethod
    def of(
        cls,
        item: str,
        cells: Mapping[str, object],
        columns: Sequence[str],
        attributes: Mapping[str, object] = {},
        expires: float | None = None,
        removed: bool | None = None,
    ) -> ItemPatch:
        """From a row or a request. `columns` are the model's text columns.

        A cell named `text` is the whole text, unless it is one of those columns or stands beside all of them.
        """
        names, own = set(map(plain, columns)), _by_plain_name(cells)
        whole = None if TEXT in names else own.get(TEXT)
        text = None if whole is None or (names and own.keys() >= names) else _words(whole)
        fields = {name: cell for name, cell in cells.items() if plain(name) != TEXT or TEXT in names}
        text_cells = {name: _words(own[name]) for name in names & own.keys()}
        return cls(item, text, _merged(fields, attributes), expires, removed, text_cells=text_cells)

    def apply(self, item: ItemPatch, columns: Sequence[str]) -> ItemPatch:
        """The item after this patch."""
        return self._resolved(item, columns, None).over(item)

    def added_to(
        self, said: ItemPatch, trained: ItemPatch, columns: Sequence[str], posted_at: float | None = None
    ) -> ItemPatch:
        """All that has been `said` of an item since it was `trained`, with this patch."""
        return self._resolved(said.over(trained), columns, posted_at).over(said)

    def _resolved(self, item: ItemPatch, columns: Sequence[str], posted_at: float | None) -> ItemPatch:
        """This patch, with all that it implies for `item` said outright.

        A text column changes its own part of the text. A post with text, a new expiry or `removed: false` brings back
        an item that was removed or had expired, and an item's first text publishes it. A table's row has no
        `posted_at`, and implies no such thing.
        """
        _, text, fields, expires, removed, published, text_cells = self
        if text is None and text_cells:
            text = _joined((_cells_of(item, list(map(plain, columns))) | dict(text_cells)).values())
        if posted_at is not None and not removed and (text is not None or expires is not None or removed is False):
            has_expired = item.expires is not None and item.expires <= posted_at
            expires = math.inf if expires is None and has_expired else expires
            removed = False if item.removed else removed
        if published is None and item.published is None and item.text is None and text is not None:
            published = posted_at
        return ItemPatch(self.id, text, fields, expires, removed, published)

    def over(self, earlier: ItemPatch) -> ItemPatch:
        """What both say, where this one leaves nothing implied."""
        return ItemPatch(
            self.id,
            earlier.text if self.text is None else self.text,
            _merged(earlier.fields, self.fields),
            earlier.expires if self.expires is None else self.expires,
            earlier.removed if self.removed is None else self.removed,
            earlier.published if self.published is None else self.published,
        )


def item_text(cells: Mapping[str, object], columns: Sequence[str]) -> str:
    """The text of an item of which nothing else is known."""
    return ItemPatch.of("", cells, columns).apply(ItemPatch(""), columns).text or ""


def _by_plain_name(fields: Mapping[str, object]) -> dict[str, object]:
    return {plain(name): value for name, value in fields.items()}


def _merged(earlier: Mapping[str, object], later: Mapping[str, object]) -> dict[str, object]:
    replaced = set(map(plain, later))
    return {name: value for name, value in earlier.items() if plain(name) not in replaced} | dict(later)


def _words(value: object) -> str:
    """With no NUL, which PostgreSQL cannot store."""
    return "" if value is None else " ".join(cell_text(value).replace("\0", " ").split())


def _joined(cells: Iterable[str]) -> str:
    return JOINT.join(filter(None, cells))


def _cells_of(item: ItemPatch, names: list[str]) -> dict[str, str]:
    """The item's text, divided among its columns.

    Where the fields do not add up to it, as when it was given whole, the rest is one column's: the title's if it fits.
    """
    text, own = item.text or "", _by_plain_name(item.fields)
    cells = {name: _words(own.get(name)) for name in names}
    if _joined(cells.values()) == text:
        return cells
    by_title = sorted(names, key=lambda name: name not in TITLES)
    for name in sorted(by_title, key=lambda name: bool(cells[name])):
        before, _, after = _joined((cells | {name: "\0"}).values()).partition("\0")
        if text.startswith(before) and text[len(before) :].endswith(after):
            return cells | {name: text[len(before) :].removesuffix(after)}
    return dict.fromkeys(names, "") | {by_title[0]: text}
