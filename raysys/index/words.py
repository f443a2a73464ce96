"""Splitting a text into the words that it is found by."""

import re
from collections.abc import Iterable

import numpy as np
from scipy import sparse

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese put no space between words
WORD = re.compile(rf"(?=([{UNSPACED}]{{2}}))|([^\W{UNSPACED}]{{2,}})")


def search_words(text: str) -> list[str]:
    """Of two characters or more. In a script without spaces, every two neighbours count as a word."""
    return [pair or word for pair, word in WORD.findall(text.lower())]


def hashed_counts(words: Iterable[list[str]]) -> sparse.csr_array:
    """[texts, hashes of words], from the words of each text. The hashes are part of the model's format."""
    from sklearn.feature_extraction import FeatureHasher

    return sparse.csr_array(FeatureHasher(input_type="string", alternate_sign=False, dtype=np.float32).transform(words))
