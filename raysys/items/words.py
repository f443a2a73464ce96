"""Finding items by a word of their text, even one that was mistyped."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property, partial

import numpy as np
import pyarrow.compute as pc

from raysys.index.words import hashed_counts, search_words
from raysys.items.strings import Strings
from raysys.items.trained import TrainedItems

CHECKED = 1024  # items of a word, at most, whose texts are all read for it
SAMPLED = 16  # of more
LETTERS, LETTERS_FROM = 48, 512  # that a typing error may stand for; and the texts that show which


class ItemWords:
    """The model's lists go by hashes, and no list forgets a row. So where it matters, texts have the last say."""

    def __init__(self, trained: TrainedItems, texts: Strings, written: Collection[int]) -> None:
        """The `written` rows have had a text since training."""
        self._trained, self._texts = trained, texts
        self._later = defaultdict[str, array[int]](partial(array, "i"))
        self._written, self._rewritten = set[int](), array("i")
        for row in written:
            self.note_written(row)

    def note_written(self, row: int) -> None:
        if row < len(self._trained) or row in self._written:
            self._rewritten.append(row)
        self._written.add(row)
        for word in set(search_words(self._texts[row])):
            self._later[word].append(row)

    @property
    def is_cluttered(self) -> bool:
        """Whether most of what it has noted is out of date."""
        return len(self._rewritten) > CHECKED + 2 * len(self._written)

    def rows_with(self, word: str) -> np.ndarray:
        lists, (code,) = self._trained.words, _codes([word])
        rows = lists.indices[lists.indptr[code] : lists.indptr[code + 1]]
        if word in self._later:
            rows = np.union1d(rows, self._later[word])
        if len(rows) <= CHECKED or not self._have(word, rows[:: len(rows) // SAMPLED]).any():
            return rows[self._have(word, rows)]
        is_kept = ~np.isin(rows, self._rewritten)
        is_kept[~is_kept] = self._have(word, rows[~is_kept])
        return rows[is_kept]

    def nearest(self, word: str) -> str | None:
        """The commonest word that is one typing error away."""
        edits, starts = sorted(_one_edit_from(word, self._letters)), self._trained.words.indptr
        codes = _codes(edits)
        counts = starts[codes + 1] - starts[codes] + [len(self._later.get(edit, ())) for edit in edits]
        likeliest = np.argsort(-counts, kind="stable")[: min(SAMPLED, np.count_nonzero(counts))]
        return next((edits[place] for place in likeliest if len(self.rows_with(edits[place]))), None)

    @cached_property
    def _letters(self) -> list[str]:
        sample = self._texts[: len(self._trained) : 1 + len(self._trained) // LETTERS_FROM]
        return [letter for letter, _ in Counter(filter(str.isalpha, "".join(sample).lower())).most_common(LETTERS)]

    def _have(self, word: str, rows: np.ndarray) -> np.ndarray:
        return pc.match_substring(self._texts.take(rows), word, ignore_case=True).to_numpy(zero_copy_only=False)


def _codes(words: list[str]) -> np.ndarray:
    return hashed_counts([word] for word in words).indices


def _one_edit_from(word: str, letters: list[str]) -> set[str]:
    """With a letter left out, put in or changed, or with two neighbours swapped."""
    edits = set()
    for place in range(len(word) + 1):
        before, after = word[:place], word[place:]
        edits |= {before + after[1:], before + after[1:2] + after[:1] + after[2:]}
        edits |= {before + letter + rest for letter in letters for rest in (after, after[1:])}
    return edits - {word}
