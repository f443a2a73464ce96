"""All that is known of the users who ask for lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from raysys.backbone.foldin import liked_embeddings
from raysys.data.history import NO_OPINIONS, Opinions
from raysys.items.catalogue import Catalogue
from raysys.recommend.learned import Learned
from raysys.users.fitted import FittedUsers, likes_of

T = TypeVar("T")

NEW_UP_TO = 10  # likes; a user with more is folded in, and ranked as a known one
PROFILE_CHARACTERS = 2000
QUERY_LIKES, QUERY_CHARACTERS = 3, 200


class Cohort(StrEnum):
    """Each has its own choice of retrievers and signals, and its own fitted weights."""

    KNOWN = "known"
    NEW = "new"


@dataclass(frozen=True)
class UserContext:
    """A batch, with one row for each user."""

    history: sparse.csr_array  # [users, items]: fitted and later weights, negative for a dislike
    vectors: Tensor  # [users, width] in the vocabulary's space
    embeddings: Tensor  # [users, width] in the backbone's
    recent: list[list[int]]  # the rows of the items liked since training, newest first
    profiles: list[str]
    is_fitted: np.ndarray  # whether training had a like of theirs
    computed: dict[object, Any] = field(default_factory=dict)  # by `once_per_batch`

    @classmethod
    def of(
        cls,
        learned: Learned,
        fitted: FittedUsers,
        profiles: Sequence[str] | None = None,
        later: Opinions = NO_OPINIONS,
    ) -> "UserContext":
        """`later` are opinions that the model was not fitted on, oldest first, by position in `fitted` and item id."""
        catalogue, count = learned.catalogue, len(fitted.vectors)
        trained = fitted.history.copy()
        trained.resize(count, len(catalogue))
        history, recent = with_later(catalogue, trained, later)
        vectors, embeddings = torch.tensor(fitted.vectors), torch.tensor(fitted.embeddings)
        if len(later.user):
            _fold_in(learned, trained, history, vectors, embeddings)
        is_fitted = likes_of(trained).sum(1) > 0
        profiles = [""] * count if profiles is None else [profile[:PROFILE_CHARACTERS] for profile in profiles]
        return cls(history, vectors, embeddings, recent, profiles, is_fitted)

    @classmethod
    def of_strangers(cls, learned: Learned, profiles: Sequence[str], later: Opinions = NO_OPINIONS) -> "UserContext":
        """Of users of whom nothing was fitted."""
        columns, count = learned.catalogue.columns, len(profiles)
        history = sparse.csr_array((count, len(learned.catalogue)), dtype=np.float32)
        blank = (np.zeros((count, column.width), np.float32) for column in (columns.vectors, columns.embeddings))
        return cls.of(learned, FittedUsers(history, *blank), profiles, later)

    def __len__(self) -> int:
        return len(self.profiles)

    def take(self, chosen: np.ndarray | slice) -> "UserContext":
        everyone = np.arange(len(self))
        if np.array_equal(users := everyone[chosen], everyone):
            return self
        recent, profiles = ([column[user] for user in users] for column in (self.recent, self.profiles))
        vectors, embeddings = self.vectors[users], self.embeddings[users]
        return UserContext(self.history[users], vectors, embeddings, recent, profiles, self.is_fitted[users])  # type: ignore[arg-type]

    @cached_property
    def likes(self) -> sparse.csr_array:
        """[users, items]."""
        return likes_of(self.history)

    @cached_property
    def activity(self) -> np.ndarray:
        """The weight of each user's likes."""
        return self.likes.sum(1)

    @cached_property
    def cohorts(self) -> np.ndarray:
        has_few_likes = np.array([len(recent) <= NEW_UP_TO for recent in self.recent], bool)
        return np.where(~self.is_fitted & has_few_likes, Cohort.NEW, Cohort.KNOWN)

    def queries(self, texts: list[str]) -> list[str]:
        """What is known of each user, as text. `texts` are the catalogue's."""
        return [as_query(profile, recent, texts) for profile, recent in zip(self.profiles, self.recent, strict=True)]


def with_later(
    catalogue: Catalogue, trained: sparse.csr_array, later: Opinions
) -> tuple[sparse.csr_array, list[list[int]]]:
    """The `history` and the `recent` likes of a context, from the `trained` weights [users, items]."""
    recent: list[list[int]] = [[] for _ in range(trained.shape[0])]
    if not len(later.user):
        return trained, recent
    rows = catalogue.rows(later.item)
    is_like = (rows >= 0) & (later.weight > 0)
    for user, row in zip(later.user[is_like][::-1].tolist(), rows[is_like][::-1].tolist(), strict=True):
        recent[user].append(row)
    news = catalogue.matrix(later.user, later.item, later.weight, trained.shape[0])
    return trained - trained * (news != 0) + news, recent


def as_query(profile: str, recent: list[int], texts: list[str]) -> str:
    liked = "; ".join(texts[row][:QUERY_CHARACTERS] for row in recent[:QUERY_LIKES])
    return ". ".join(filter(None, [profile[:PROFILE_CHARACTERS], liked]))


def once_per_batch(compute: Callable[[Learned, UserContext], T]) -> Callable[[Learned, UserContext], T]:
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
    vectors[moved] += share * (pooled - vectors[moved])
    embeddings[moved] += share * (folded - embeddings[moved])
