"""Replaying a log's end as a site lives it: before each window, only the earlier events are known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from raysys.data.history import History
from raysys.items.likes import Likes
from raysys.items.moment import Moment
from raysys.items.sorted_column import SortedColumn
from raysys.recommend.context import UserContext
from raysys.recommend.learned import Learned
from raysys.users.fitted import FittedUsers


class Window(NamedTuple):
    """Some of the users who like something in it, as they were just before it."""

    users: np.ndarray  # their numbers
    fitted: FittedUsers
    news: History  # their events since training, by position and catalogue row
    moment: Moment
    available: Tensor  # [items]
    liked: sparse.csr_array  # [users, items], in the window, for the first time or again

    def context(self, learned: Learned, profiles: list[str] | None = None) -> UserContext:
        return UserContext.at_moment(learned, self.fitted, profiles, self.news, self.moment)


@dataclass(frozen=True)
class Replay:
    learned: Learned
    likes: Likes  # everyone's since training
    events: History  # since training, of the users who may be judged, by their number and catalogue row
    look_up: Callable[[np.ndarray], FittedUsers]  # by number

    def windows(self, period: tuple[float, float], count: int, users: int, unannounced: int = 0) -> Iterator[Window]:
        """Up to `count`, spread evenly over the likes of the period, with up to so many `users` each.

        An item that appears within a window is announced before it, as a posted item is. With `unannounced`, every
        so-manieth window instead has all undated items in the catalogue from the first, as in an items table.
        """
        catalogue, random = self.learned.catalogue, np.random.default_rng(self.learned.settings.seed)
        trends, published, told = catalogue.trends, catalogue.published.whole().numpy(), 0
        appears = Moment(catalogue, trends.plus(self.likes), np.inf, catalogue.published).standing().appeared
        in_order = self.events.where(self.events.time.argsort(kind="stable"))
        for number, (start, end) in enumerate(self._edges(period, count), 1):
            so_far = int(self.likes.time.searchsorted(start))
            trends, told = trends.plus(self.likes.where(slice(told, so_far))), so_far
            first, last = in_order.time.searchsorted([start, end])
            user, item, weight, _ = in_order.where(slice(first, last)).opinions()
            chosen = np.sort(random.permutation(np.unique(user[weight > 0]))[:users])
            if not len(chosen):
                continue
            are_theirs = (weight > 0) & np.isin(user, chosen)
            places = chosen.searchsorted(user[are_theirs]), item[are_theirs]
            liked = sparse.csr_array((np.ones(len(places[0]), np.float32), places), (len(chosen), len(catalogue)))
            news = in_order.where(np.flatnonzero(np.isin(in_order.user[:first], chosen)))
            if unannounced and number % unannounced == 0:
                dates, has_come = published, (appears < end) | np.isnan(published)
            else:
                dates, has_come = np.where(appears < start, published, start), appears < end
            moment = Moment(catalogue, trends, np.nextafter(start, -np.inf), SortedColumn(torch.from_numpy(dates)))
            news, available = news._replace(user=chosen.searchsorted(news.user)), torch.from_numpy(has_come)
            yield Window(chosen, self.look_up(chosen), news, moment, catalogue.available & available, liked)

    def _edges(self, period: tuple[float, float], count: int) -> list[tuple[float, float]]:
        """Each window is as long as the log's pace says, and events of one time stay together."""
        times = self.likes.time[slice(*self.likes.time.searchsorted(period))]
        if not len(times):
            return []
        starts = np.unique(times[np.arange(count) * len(times) // count])
        later = times.searchsorted(starts) + round(self.learned.catalogue.trends.pace.window)
        ends = np.append(times, period[1])[later.clip(max=len(times))]
        return list(zip(starts.tolist(), np.maximum(ends, np.nextafter(starts, np.inf)).tolist(), strict=True))
