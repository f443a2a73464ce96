"""The evidence about each pair of a user and a candidate.

A signal is a function `(learned, users, candidates)` that gives a value [users, candidates], or one that broadcasts to
that shape. To add one, write it in a file of this folder, and list it below.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor

from raysys.errors import InputError
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned

SignalFunction = Callable[[Learned, UserContext, Candidates], Tensor]


class Needs(IntEnum):
    """What a log must tell of its events. Each implies those before it."""

    NOTHING = 0
    ORDER = 1
    TIMES = 2


class Signal(NamedTuple):
    file: str
    name: str  # of the function; a model stores it with its weights
    prior: float = 0.0  # the weight that the scorer starts from
    needs: Needs = Needs.NOTHING
    up_to: Needs = Needs.TIMES  # a log that tells more has better signals


SIGNALS = (
    Signal("products", "audience", 0.3),
    Signal("products", "embeddings", 0.2),
    Signal("products", "regressed", 0.2),
    Signal("products", "borrowed", 0.1),
    Signal("neighbours", "collaborative", 0.2),
    Signal("neighbours", "semantic", 0.2),
    Signal("neighbours", "lexical", 0.2),
    Signal("counts", "popularity", 0.3),
    Signal("counts", "activity"),
    Signal("counts", "fitted"),
    Signal("counts", "fame"),
    Signal("sequence", "next_likes", 0.3),
    Signal("text", "history_similarity", 0.1),
    Signal("peers", "peers", 0.1),
    Signal("sequence", "sequence", 0.6, Needs.ORDER),
    Signal("text", "recent_similarity", 0.1, Needs.ORDER),
    Signal("peers", "peers_of_last_likes", 0.1, Needs.ORDER, up_to=Needs.ORDER),
    Signal("peers", "circle", 0.1, Needs.ORDER),
    Signal("peers", "circle_now", 0.1, Needs.TIMES),
    Signal("peers", "peers_lately", 0.1, Needs.TIMES),
    Signal("trends", "burst", 0.1, Needs.TIMES),
    Signal("trends", "trend", 0.3, Needs.TIMES),
    Signal("trends", "rise", 0.3, Needs.TIMES),
    Signal("trends", "season", 0.2, Needs.TIMES),
    Signal("trends", "era", 0.0, Needs.TIMES),
    Signal("trends", "count", 0.0, Needs.TIMES),
    Signal("trends", "experience", 0.0, Needs.TIMES),
    Signal("trends", "age", -0.2, Needs.TIMES),
    Signal("trends", "exposure", -0.5, Needs.TIMES),
    Signal("trends", "absence", 0.0, Needs.TIMES),
    Signal("trends", "earliness", 0.0, Needs.TIMES),
    # The scorer wants one of these last.
    Signal("counts", "cold", up_to=Needs.ORDER),
    Signal("counts", "untried", 0.0, Needs.TIMES),
)

# Those that a screen reads of every item: they are cheap, and between them they find what any other would.
SCREENED = {
    *("audience", "collaborative", "semantic", "next_likes", "sequence", "peers", "circle_now"),
    *("popularity", "trend", "season", "count", "age", "exposure", "cold", "untried"),
}

# The weights of a model that had no log to fit any on. Its signals are not standardised.
WITHOUT_A_LOG = {"history_similarity": 8.0, "peers": 1.0, "popularity": 0.5, "rise": 0.2, "cold": 0.0}


def priors(log_has: Needs) -> dict[str, float]:
    """The signals that a new model fits, with their starting weights."""
    return {signal.name: signal.prior for signal in SIGNALS if signal.needs <= log_has <= signal.up_to}


def compute(names: Sequence[str], learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """[names, users, candidates]."""
    values = torch.empty(len(names), *candidates.allowed.shape)
    for name, out in zip(names, values, strict=True):
        known = users.computed.get(name)
        out.copy_(_function(name)(learned, users, candidates) if known is None else candidates.pick(known))
    return values


def of_every_item(name: str, learned: Learned, users: UserContext, candidates: Candidates) -> Tensor:
    """[users, items], where the `candidates` are every item. It is kept for `compute`."""
    if name not in users.computed:
        users.computed[name] = _function(name)(learned, users, candidates).expand_as(candidates.allowed)
    return users.computed[name]


@cache
def _function(name: str) -> SignalFunction:
    for signal in SIGNALS:
        if signal.name == name:
            return resolve_name(f"{__name__}.{signal.file}:{name}")
    raise InputError(f"the model was fitted with the signal {name!r}, which this raysys does not have")
