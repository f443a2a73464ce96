"""The one rule for what a user's events mean. Training, batch lists and the service all go through it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from raysys.data.actions import Action

VIEW_WEIGHT = 1.0  # the most that a like weighs once it has been undone
DISLIKED = -1.0
SAME_MOMENT = 1e-5  # seconds; an export rounds times to microseconds


class Opinions(NamedTuple):
    """One entry for each user and item, in the order in which they first met."""

    user: np.ndarray
    item: np.ndarray
    weight: np.ndarray  # negative for a dislike, and never zero
    time: np.ndarray  # when they first met; NaN if that is not known

    def where(self, chosen: np.ndarray) -> Opinions:
        return Opinions(*(column[chosen] for column in self))


class _Tally(NamedTuple):
    """The events of each action and pair, as arrays [actions, pairs]."""

    amount: np.ndarray
    weight: np.ndarray  # the greatest
    latest: np.ndarray  # the place of the latest in order of time, or -1


class History(NamedTuple):
    """Events of any number of users, in order of arrival. Users and items are ids or rows.

    They count in order of time, then of arrival. Those without a time are the oldest.
    """

    user: np.ndarray
    item: np.ndarray
    action: np.ndarray
    weight: np.ndarray  # damped
    amount: np.ndarray  # how many views or units the event stands for
    time: np.ndarray

    @classmethod
    def of(cls, user: Any, item: Any, action: Any, weight: Any, time: Any, amount: Any = 1) -> History:
        """From columns, or single values for all rows. Events of no weight, such as impressions, are left out."""
        user, item = (it if isinstance(it, np.ndarray) else np.array(it, dtype=object) for it in (user, item))
        kinds = (action, np.int8), (weight, float), (amount, np.float32), (time, float)
        action, weight, amount, time = (np.broadcast_to(np.asarray(it, kind), len(user)) for it, kind in kinds)
        return cls(user, item, action, damp(weight), amount, time).where((weight != 0) | (action == Action.UNCART))

    @classmethod
    def named(cls, user: np.ndarray, item: Sequence[str]) -> History:
        """From the items that a request names as its users' history. Each counts as a row with nothing but ids."""
        return cls.of(user, item, Action.VIEW, 1.0, np.nan)

    @classmethod
    def joined(cls, histories: Sequence[History]) -> History:
        return cls(*map(np.concatenate, zip(*histories, strict=True))) if histories else NOTHING

    def where(self, chosen: np.ndarray | slice) -> History:
        return History(*(column[chosen] for column in self))

    def merge(self, later: History) -> History:
        """The whole history of the pairs in `later`, which is news to a model that was trained on this one.

        News without a time is the newest. The model may have been trained on some of it, so an event adds no amount
        unless it is later than the model's last of that action and pair.
        """
        later = later.stamped(np.inf)
        both, known = History.joined([self, later]), len(self.user)
        pair, pairs = both._pairs()
        cell = both._cells(pair, pairs)
        trained_until = np.full(len(Action) * pairs, -np.inf)
        np.fmax.at(trained_until, cell[:known], self.time + SAME_MOMENT)
        both.amount[known:] *= later.time > trained_until[cell[known:]]
        return both.where(np.isin(pair, pair[known:]))

    def opinions(self) -> Opinions:
        """Whether each user likes each item that they met, and how much."""
        events = self._in_order()
        pair, pairs = events._pairs()
        weight = _judge(events._tally(pair, pairs))
        first, first_time = np.full(pairs, len(pair)), np.full(pairs, np.nan)
        np.minimum.at(first, pair, np.arange(len(pair)))
        np.fmin.at(first_time, pair, events.time)
        said = weight != 0
        return Opinions(events.user[first[said]], events.item[first[said]], weight[said], first_time[said])

    def stamped(self, now: float) -> History:
        """Events without a time happen `now`."""
        return self._replace(time=np.where(np.isnan(self.time), now, self.time))

    def before(self, moment: float) -> History:
        """Those without a time stay."""
        return self.where(~(self.time >= moment))

    def of_pairs(self, user: np.ndarray, item: np.ndarray) -> History:
        """The events of those pairs, where users and items are numbers."""
        own, wanted = ((it.astype(np.int64) << 32) + rows for it, rows in ((self.user, self.item), (user, item)))
        return self.where(np.isin(own, wanted))

    def latest(self, count: int) -> History:
        """All events with the last `count` items that each user met. Events without a time are the newest."""
        events = self.where(self.time.argsort(kind="stable"))
        pair, pairs = events._pairs()
        owner = np.empty(pairs, events.user.dtype)
        owner[pair] = events.user
        return events.where(pd.Series(owner).groupby(owner).cumcount(ascending=False).to_numpy()[pair] < count)

    def _in_order(self) -> History:
        return self.where(np.where(np.isnan(self.time), -np.inf, self.time).argsort(kind="stable"))

    def _pairs(self) -> tuple[np.ndarray, int]:
        """Each event's pair, numbered in order of appearance, and the number of pairs."""
        (user, _), (item, items) = pd.factorize(self.user), pd.factorize(self.item)
        pair, pairs = pd.factorize(user * len(items) + item)
        return pair, len(pairs)

    def _cells(self, pair: np.ndarray, pairs: int) -> np.ndarray:
        return self.action.astype(np.int64) * pairs + pair

    def _tally(self, pair: np.ndarray, pairs: int) -> _Tally:
        cell, size = self._cells(pair, pairs), len(Action) * pairs
        weight, latest = np.zeros(size, np.float32), np.full(size, -1)
        np.maximum.at(weight, cell, self.weight)
        np.maximum.at(latest, cell, np.arange(len(cell)))
        amount = np.bincount(cell, self.amount, size)
        return _Tally(*(it.reshape(len(Action), pairs) for it in (amount, weight, latest)))


class UsersEvents:
    """A history from which some users' events can be taken without going through the others'."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.places = pd.Series(history.user).groupby(history.user).indices if len(history.user) else {}

    def of(self, ids: Sequence[str]) -> History:
        """Its users are positions in `ids`."""
        nowhere = np.zeros(0, int)
        places = [self.places.get(user, nowhere) for user in ids]
        users = np.repeat(np.arange(len(ids)), list(map(len, places)))
        return self.history.where(np.concatenate([nowhere, *places]))._replace(user=users)


def _judge(tally: _Tally) -> np.ndarray:
    """Each pair's weight [pairs]: that of its strongest event, DISLIKED, or zero if its events say nothing.

    The latest of a rating, a like, a dislike, a kept purchase and the return of the last purchase decides. Without
    any of those, an item is disliked if it is not in the cart and was skipped as often as it was viewed.
    """
    amount, weight, latest = tally

    def undone(action: Action, by: Action) -> np.ndarray:
        return (latest[by] >= 0) & (amount[by] >= amount[action])

    returned, uncarted = undone(Action.PURCHASE, Action.RETURN), undone(Action.CART, Action.UNCART)
    approved = np.maximum(latest[Action.LIKE], np.where(returned, -1, latest[Action.PURCHASE]))
    rejected = np.maximum(latest[Action.DISLIKE], np.where(returned, latest[Action.RETURN], -1))
    in_cart = (latest[Action.CART] >= 0) & ~uncarted
    skipped = undone(Action.VIEW, Action.SKIP) & (approved < 0) & ~in_cart

    bought = np.where(returned, weight[Action.PURCHASE].clip(max=VIEW_WEIGHT), weight[Action.PURCHASE])
    carted = np.where(uncarted, weight[Action.CART].clip(max=VIEW_WEIGHT), weight[Action.CART])
    strongest = np.maximum.reduce([weight[Action.VIEW], weight[Action.LIKE], bought, carted])
    return np.where((rejected > approved) | skipped, np.float32(DISLIKED), strongest)


def damp(weights: np.ndarray) -> np.ndarray:
    """Weights above 1 grow as their logarithm, so that a thousand plays do not drown every other row."""
    return np.where(weights > 1, 1 + np.log(np.maximum(weights, 1)), weights).astype(np.float32)


NOTHING = History.of(np.zeros(0, int), [], [], [], [])
