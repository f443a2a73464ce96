"""The evidence about each pair of a user and a candidate.

A signal is a function `(learned, users, candidates)` that gives a value [users, candidates], or one that broadcasts to
that shape. To add one, write it in a file of this folder, and list it below.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from torch import Tensor

from raysys.errors import InputError
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import Cohort, UserContext
from raysys.recommend.learned import Learned

SignalFunction = Callable[[Learned, UserContext, Candidates], Tensor]


class Signal(NamedTuple):
    """`known` and `new` are the weight that each cohort's scorer starts from, or None if it goes without the signal."""

    file: str
    name: str  # of the function; a model stores it with its weights
    known: float | None = None
    new: float | None = None


SIGNALS = (
    Signal("products", "audience", known=0.3, new=0.1),
    Signal("products", "embeddings", known=0.3, new=0.1),
    Signal("products", "regressed", known=0.3, new=0.1),
    Signal("products", "borrowed", known=0.3, new=0.1),
    Signal("neighbours", "collaborative", known=0.3, new=0.1),
    Signal("neighbours", "semantic", known=0.3, new=0.1),
    Signal("neighbours", "lexical", known=0.3, new=0.1),
    Signal("counts", "popularity", known=0.3, new=0.1),
    Signal("counts", "activity", known=0.0, new=0.0),
    Signal("sequence", "next_likes", new=0.8),
    Signal("text", "history_similarity", new=0.1),
    Signal("text", "profile_similarity", new=0.5),
    Signal("text", "bm25", new=0.1),
    Signal("text", "novelty", new=0.0),
)


def priors(cohort: Cohort) -> dict[str, float]:
    """The signals that a new model fits for the cohort, with their starting weights."""
    return {signal.name: prior for signal in SIGNALS if (prior := getattr(signal, cohort)) is not None}


def compute(names: Sequence[str], learned: Learned, users: UserContext, candidates: Candidates) -> list[Tensor]:
    """[users, candidates] for each name."""
    return [_function(name)(learned, users, candidates).expand(candidates.allowed.shape) for name in names]


@cache
def _function(name: str) -> SignalFunction:
    for signal in SIGNALS:
        if signal.name == name:
            return resolve_name(f"{__name__}.{signal.file}:{name}")
    raise InputError(f"the model was fitted with the signal {name!r}, which this raysys does not have")
