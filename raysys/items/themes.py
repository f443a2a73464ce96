"""Themes: the words that set some items apart, such as a genre, a brand or the name of a series."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from raysys.data.keys import places_of
from raysys.index.words import hashed_counts, search_words

SAMPLED = 64  # of a theme's items, which tell how alike they are


def themes_of(texts: Sequence[str]) -> sparse.csr_array:
    """[texts, themes]: 1 where the text has the word."""
    return hashed_counts(map(_theme_words, [*texts, ""]))[:-1].sign()


def theme_members(texts: Sequence[str]) -> sparse.csr_array:
    """[themes, texts]."""
    return themes_of(texts).T.tocsr()


class Themes:
    def __init__(self, by_theme: sparse.csr_array, likes: np.ndarray) -> None:
        """The trained items' `theme_members` and `likes` set the statistics for good."""
        self.by_theme = by_theme
        # Each like is a draw from the catalogue, and so is each item, in case there are few likes.
        draws = likes + 1.0
        self._shares = np.maximum(by_theme @ draws, 1) / draws.sum()

    def members(self, theme: int) -> np.ndarray:
        """The trained rows that have it, in order."""
        return self.by_theme.indices[self.by_theme.indptr[theme] : self.by_theme.indptr[theme + 1]]

    def products(self, weights: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
        """[n, m]: the `weights` [n, themes] summed over the themes that each of the `rows` [n, m] had in training."""
        sums, wanted = np.zeros(rows.shape, np.float32), weights.tocoo()
        for owner, theme, weight in zip(wanted.row, wanted.col, wanted.data, strict=True):
            members = self.members(theme)
            sums[owner] += weight * (places_of(members, rows[owner]) >= 0)
        return sums

    def shares(self, themes: np.ndarray) -> np.ndarray:
        """The chance that a like is of an item with that theme."""
        return self._shares[themes]

    def cohesion(self, themes: np.ndarray, meaning: np.ndarray) -> np.ndarray:
        """The mean cosine between a theme's items. It is near 0 for a word such as `the`."""
        found = np.zeros(len(themes))
        for place, theme in enumerate(themes):
            rows = self.members(theme)
            vectors = meaning[rows[:: 1 + len(rows) // SAMPLED]].astype(np.float32)
            pairs = max(1, len(vectors) * (len(vectors) - 1))
            found[place] = (np.square(vectors.sum(0)).sum() - np.square(vectors).sum()) / pairs
        return found


def _theme_words(text: str) -> list[str]:
    """Items with the same year or size are not of one kind. A plural is the same theme."""
    return [word.removesuffix("s") for word in search_words(text) if not word.isdigit()]
