"""All that is known of the users who ask for lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.backbone.foldin import liked_embeddings
from raysys.data.history import NOTHING, History
from raysys.items.moment import Moment
from raysys.recommend.focus import Purpose
from raysys.recommend.learned import Learned
from raysys.recommend.visits import LastLikes, Visits
from raysys.users.fitted import FittedUsers, likes_of

NEW_UP_TO = 10  # likes
PROFILE_CHARACTERS = 2000
QUERY_LIKES, QUERY_CHARACTERS = 3, 200


class Looking(NamedTuple):
    """A `Focus`, by catalogue row."""

    purpose: Purpose
    items: sparse.csr_array  # [users, items]
    texts: list[str]

    def take(self, users: np.ndarray) -> Looking:
        return Looking(self.purpose, self.items[users], [self.texts[user] for user in users])


@dataclass(frozen=True)
class UserContext:
    """A batch, with one row for each user."""

    history: sparse.csr_array  # [users, items]: fitted and later weights, negative for a dislike
    vectors: Tensor  # [users, width] in the vocabulary's space
    embeddings: Tensor  # [users, width] in the backbone's
    visits: Visits
    profiles: list[str]  # in a search, the queries
    is_fitted: np.ndarray  # whether training had a like of theirs
    later_likes: np.ndarray  # how many of their likes have an event since training
    moment: Moment
    looking: Looking | None = None
    barred: sparse.csr_array | None = None  # [users, items]: what is looked at, or is already listed
    computed: dict[object, Any] = field(default_factory=dict)  # by `once_per_batch`

    @classmethod
    def of(
        cls,
        learned: Learned,
        fitted: FittedUsers,
        profiles: Sequence[str] | None = None,
        news: History = NOTHING,
        at: float | None = None,
    ) -> UserContext:
        """`news` are events since training, by position in `fitted` and item id. Those after `at` have not happened."""
        if at is not None:
            end = np.nextafter(at, np.inf)
            fitted, news = fitted._replace(events=fitted.events.before(end)), news.before(end)
        catalogue = learned.catalogue
        return cls.at_moment(learned, fitted, profiles, catalogue.by_row(news), Moment.of(catalogue, at))

    @classmethod
    def at_moment(
        cls, learned: Learned, fitted: FittedUsers, profiles: Sequence[str] | None, news: History, moment: Moment
    ) -> UserContext:
        """Here the items of `news` are catalogue rows."""
        count, trained = len(fitted.vectors), fitted.history.copy()
        trained.resize(count, len(learned.catalogue))
        history, later_likes, unseen = with_news(trained, fitted.events, news)
        vectors, embeddings = torch.tensor(fitted.vectors), torch.tensor(fitted.embeddings)
        if len(news.user):
            _fold_in(learned, trained, history, vectors, embeddings)
        visits = Visits.of(fitted.events, unseen, likes_of(history))
        profiles = [""] * count if profiles is None else [profile[:PROFILE_CHARACTERS] for profile in profiles]
        return cls(history, vectors, embeddings, visits, profiles, likes_of(trained).sum(1) > 0, later_likes, moment)

    def __len__(self) -> int:
        return len(self.profiles)

    def take(self, chosen: np.ndarray | slice) -> UserContext:
        everyone = np.arange(len(self))
        if np.array_equal(users := everyone[chosen], everyone):
            return self
        return UserContext(
            self.history[users],
            self.vectors[users],
            self.embeddings[users],
            self.visits.take(users),
            [self.profiles[user] for user in users],
            self.is_fitted[users],
            self.later_likes[users],
            self.moment,
            self.looking and self.looking.take(users),
            None if self.barred is None else self.barred[users],
        )

    def barring(self, items: sparse.csr_array) -> UserContext:
        return replace(self, barred=items if self.barred is None else self.barred + items)

    @property
    def searches(self) -> bool:
        return self.looking is not None and self.looking.purpose == "search"

    @cached_property
    def likes(self) -> sparse.csr_array:
        """[users, items]."""
        return likes_of(self.history)

    @cached_property
    def activity(self) -> np.ndarray:
        """The weight of each user's likes."""
        return self.likes.sum(1)

    @cached_property
    def last(self) -> LastLikes:
        return self.visits.last()

    @cached_property
    def is_new(self) -> np.ndarray:
        """Those whose lists a reranker reads."""
        return ~self.is_fitted & (self.later_likes <= NEW_UP_TO)

    def query(self, user: int, texts: Sequence[str]) -> str:
        """What is known of the user, as text. `texts` are the catalogue's."""
        return as_query(self.profiles[user], [row for row in self.last.rows[user].tolist() if row >= 0], texts)

    def queries(self, texts: Sequence[str]) -> list[str]:
        return [self.query(user, texts) for user in range(len(self))]


def strangers(learned: Learned, count: int) -> FittedUsers:
    """Users of whom nothing was fitted."""
    columns = learned.catalogue.columns
    return FittedUsers.unknown(count, len(learned.catalogue), columns.vectors.width, columns.embeddings.width)


def with_news(
    trained: sparse.csr_array, events: History, news: History
) -> tuple[sparse.csr_array, np.ndarray, History]:
    """A context's `history` and `later_likes`, and those of the `news` that are not among the trained `events`."""
    if not len(news.user):
        return trained, np.zeros(trained.shape[0], int), news
    merged = events.merge(news)
    user, item, weight, _ = merged.opinions()
    later = sparse.csr_array((weight, (user, item)), trained.shape, np.float32)
    unseen = news.where(merged.amount[-len(news.user) :] > 0)
    return trained - trained * (later != 0) + later, np.bincount(user[weight > 0], minlength=trained.shape[0]), unseen


def as_query(profile: str, recent: list[int], texts: Sequence[str]) -> str:
    liked = "; ".join(texts[row][:QUERY_CHARACTERS] for row in recent[:QUERY_LIKES])
    return ". ".join(filter(None, [profile[:PROFILE_CHARACTERS], liked]))


def once_per_batch[T](compute: Callable[[Learned, UserContext], T]) -> Callable[[Learned, UserContext], T]:
    """For what both a retriever and a signal need."""

    @wraps(compute)
    def remembered(learned: Learned, users: UserContext) -> T:
        if compute not in users.computed:
            users.computed[compute] = compute(learned, users)
        return users.computed[compute]

    return remembered


def _fold_in(
    learned: Learned, fitted: sparse.csr_array, history: sparse.csr_array, vectors: Tensor, embeddings: Tensor
) -> None:
    """Move users in place towards their likes of items that they had not met, by those likes' share of all theirs."""
    fresh = likes_of(history - history * (fitted != 0))
    earlier_count, fresh_count = np.diff(likes_of(fitted).indptr), np.diff(fresh.indptr)
    if not len(moved := np.flatnonzero(fresh_count)):
        return
    share = torch.from_numpy(fresh_count[moved] / (earlier_count + fresh_count)[moved]).float()[:, None]
    fresh, columns = fresh[moved], learned.catalogue.columns
    pooled = normalize(columns.vectors.weighted_sums(fresh))
    folded = learned.fold_in(liked_embeddings(fresh, columns.embeddings.gather))
    rows = torch.from_numpy(moved)
    vectors[rows] += share * (pooled - vectors[rows])
    embeddings[rows] += share * (folded - embeddings[rows])
