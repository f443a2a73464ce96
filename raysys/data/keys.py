"""Keys: a user id's, and finding any. Model folders store users in the order of theirs, which is part of the format."""

from collections.abc import Iterable

import numpy as np
from siphash24 import siphash24

SECRET = b"0123456789123456"


def user_keys(ids: Iterable[str]) -> np.ndarray:
    """SipHash-2-4 of each id's UTF-8 bytes, then `mix`. Any range of keys is a fair sample of the users."""
    texts = ids.tolist() if hasattr(ids, "tolist") else ids
    digests = b"".join([siphash24(text.encode(errors="backslashreplace"), key=SECRET).digest() for text in texts])
    return mix(np.frombuffer(digests, "<u8"))


def draws(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number from 0 to 1 for each key, which depends on nothing but the key and the seed."""
    return mix(keys ^ mix(np.array([seed]))) / 2.0**64


def mix(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, which scatters 64-bit integers one to one."""
    mixed = numbers.astype(np.uint64)
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return mixed ^ (mixed >> 31)


def places_of(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Of each wanted key among the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    # NumPy would otherwise widen every key. A value that is too wide for them matches none below.
    places = keys.searchsorted(wanted.astype(keys.dtype, copy=False)).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
