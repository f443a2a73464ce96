"""Which scale a log's ratings are on, and which of them are not on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from raysys.config import Settings
from raysys.data.columns import RATING
from raysys.data.problems import Problems
from raysys.errors import InputError

SCALES = {1: 1.0, 5: 4.0, 10: 7.0, 100: 70.0}  # the top of a rating scale, and its lowest like
# A rating is counted at the first step that is no nearer to 0 than itself.
STEPS = np.array([*range(11), *range(20, 101, 10), 1000])
# Ratings above a scale are strays if they are at most this share of its likes: where they go on from its top, and
# where they stand apart.
RARE_TAIL, RARE_APART = 0.01, 0.1
FEW_ZEROS = 0.01  # of all ratings
ENOUGH = 20  # ratings, for a step that none of them has to mean something


class Scale(NamedTuple):
    like: float | None = None  # the lowest rating that is one
    top: float | None = None  # None if the lowest like was chosen by the user
    has_lows: bool = False  # whether 0, or less, is a rating on it


@dataclass
class Step:
    """The ratings at one step: how many, the highest, and the first."""

    count: int
    highest: float
    origin: str
    row: int
    value: float


@dataclass
class Ratings:
    """A tally that takes the same room for any number of ratings."""

    steps: dict[int, Step] = field(default_factory=dict)

    def count(self, ratings: pd.Series, origin: str) -> None:
        ratings = ratings.dropna()
        values = ratings.to_numpy()
        steps = np.sign(values).astype(int) * STEPS[STEPS.searchsorted(np.abs(values)).clip(max=len(STEPS) - 1)]
        for step, own in ratings.groupby(steps, sort=False):  # in order of appearance
            found = Step(len(own), float(own.max()), origin, int(own.index[0]), float(own.iloc[0]))
            self.add(Ratings({int(step): found}))

    def add(self, later: Ratings) -> None:
        for step, more in later.steps.items():
            known = self.steps.setdefault(step, replace(more, count=0))
            known.count, known.highest = known.count + more.count, max(known.highest, more.highest)

    def between(self, above: float, up_to: float = np.inf) -> list[Step]:
        return [found for step, found in self.steps.items() if above < step <= up_to]


def lowest_like(highest: float | None, chosen: float | None) -> float | None:
    """The rating from which a row is a like, given the highest one on the scale."""
    if chosen is not None or highest is None or np.isnan(highest):
        return chosen
    if (top := _top_of(highest)) is None:
        raise InputError(
            f"ratings go up to {highest:g}, which is no known scale; pass --set data.min_rating=N with the lowest like"
        )
    return SCALES[top]


def _top_of(highest: float) -> int | None:
    """That of the known scale on which this rating is a like."""
    return next((top for top, like in SCALES.items() if like <= highest <= top), None)


def scale_of(ratings: Ratings, settings: Settings, problems: Problems) -> Scale:
    """The scale of the settings, or else that of the ratings without their strays."""
    has_lows = bool(ratings.between(-np.inf, 0))
    if settings.data.min_rating is not None or not ratings.steps:
        return Scale(settings.data.min_rating, settings.data.max_rating, has_lows)
    top = settings.data.max_rating or next((top for top in SCALES if _has_strays(ratings, top)), np.inf)
    highest = max(ratings.between(-np.inf, top) or ratings.steps.values(), key=lambda step: step.highest)
    with problems.noting(f"{highest.origin}, row {highest.row}"):
        like = lowest_like(settings.data.max_rating or highest.highest, None)
        return Scale(like, settings.data.max_rating or _top_of(highest.highest), has_lows)
    return Scale()


def check_ratings(ratings: Ratings, scale: Scale, settings: Settings, problems: Problems) -> None:
    """Note the ratings that are above the scale, and those at its foot that may stand for no rating."""
    if scale.top and (strays := [step for step in ratings.steps.values() if step.highest > scale.top]):
        larger = "data.min_rating=N with the lowest like" if settings.data.max_rating is None else "data.max_rating=N"
        cause = (
            f"{RATING} {{}} is off the scale, which goes up to {scale.top:g}; correct it, or pass "
            f"--set 'read.unrated={_values(strays)}' if it means not rated; "
            f"if the scale is larger, pass --set {larger}"
        )
        _note(strays, cause, problems)
    top = scale.top or _top_of(max((step.highest for step in ratings.steps.values()), default=0))
    if top and settings.read.unrated is None and (doubtful := _perhaps_unrated(ratings, top)):
        cause = (
            f"{RATING} {{}} could mean not rated; if so pass --set 'read.unrated={_values(doubtful)}', "
            "or if it is a low rating, --set 'read.unrated=[]'"
        )
        _note(doubtful, cause, problems)


def _has_strays(ratings: Ratings, top: int) -> bool:
    """Whether the ratings are on the scale with this top but for some, and not on a larger one."""
    within, above = ratings.between(-np.inf, top), ratings.between(top)
    likes = _rows([step for step in within if step.highest >= SCALES[top]])
    if not above or not likes:
        return False
    following = [int(step) in ratings.steps for step in STEPS[top < STEPS][:2]]
    if len(following) == 2 and all(following):
        return _rows(above) <= RARE_TAIL * likes
    if _rows(above) <= RARE_APART * likes:
        return True
    # A small log has no rare ratings, and a code such as 99 may be common. Either way, few values stand apart.
    is_outnumbered = len(above) <= 2 and 3 * _rows(above) <= _rows(within)
    is_code = len(above) == 1 and _rows(within) >= ENOUGH
    return len(within) > 1 and (is_outnumbered or is_code)


def _perhaps_unrated(ratings: Ratings, top: float) -> list[Step]:
    """Scales of 0 to 1, of -1 to 1, and those that go on below zero leave no doubt. Nor does a thin tail of 0 to 10."""
    if -1 in ratings.steps and -2 in ratings.steps:
        return []
    if top <= 1:
        return ratings.between(-np.inf, -2)
    zeros, lowest = ratings.between(-1, 0), ratings.between(0, top / 10)
    is_tail = top >= 10 and _rows(zeros) <= min(_rows(lowest), FEW_ZEROS * _rows(ratings.between(-np.inf)))
    return ratings.between(-np.inf, -1) + ([] if is_tail else zeros)


def _rows(steps: Sequence[Step]) -> int:
    return sum(step.count for step in steps)


def _values(steps: Sequence[Step]) -> str:
    return f"[{','.join(dict.fromkeys(f'{value:g}' for step in steps for value in (step.value, step.highest)))}]"


def _note(steps: Sequence[Step], cause: str, problems: Problems) -> None:
    for step in steps:
        problems.note(steps[0].origin, cause, steps[0].row, step.count, [f"{step.value:g}"])
