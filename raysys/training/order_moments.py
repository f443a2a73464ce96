"""Users of a log that has only an order, at moments after which all of their likes are held out."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from raysys.data.actions import Action
from raysys.data.history import History
from raysys.data.holdout import Holdout
from raysys.data.interactions import Split
from raysys.items.moment import Moment
from raysys.platform.ranges import slices
from raysys.platform.rows import spans
from raysys.recommend.allowed import not_met
from raysys.recommend.context import UserContext
from raysys.recommend.fitting import Moments
from raysys.recommend.learned import Learned
from raysys.recommend.next_likes import EARLY
from raysys.recommend.recommender import users_a_batch
from raysys.training.moments import Judged, shown_profiles
from raysys.training.time_moments import SHOWN
from raysys.training.timeline import AHEAD
from raysys.training.user_sample import LookUp, UserSample

DISCOUNT = 0.8  # of each further like ahead, for a fitted user; the order of a newcomer's first likes says little


def order_moments(
    learned: Learned,
    sample: UserSample,
    look_up: LookUp,
    holdout: Holdout,
    judged: Judged,
    count: int,
    random: np.random.Generator,
) -> Iterator[Moments]:
    """Up to `count`: of users who were held out whole, early on, and of the others within their last likes.

    A newcomer has often met more items than their history shows, so theirs show only the last few likes, or none.
    """
    pairs, catalogue = sample.pairs, learned.catalogue
    is_kept = (pairs.split != Split.TEST) & (pairs.weight > 0)
    is_ahead = holdout.by_pair(pairs) == Split.VALIDATION
    order = np.lexsort((~is_ahead * -1.0 + pairs.draws(holdout.seed), np.nan_to_num(pairs.time), pairs.user))
    order = order[is_kept[order]]
    likes, is_ahead = pairs.where(order), is_ahead[order]
    offsets = likes.offsets
    earlier_ahead = np.cumsum(is_ahead) - np.append(0, np.cumsum(is_ahead))[offsets[likes.user]]
    cuts = random.permutation(np.flatnonzero(is_ahead & (earlier_ahead <= EARLY)))[:count]
    for batch in slices(len(cuts), users_a_batch(len(catalogue))):
        users = likes.user[cuts[batch]]
        owner, places = spans(offsets, users)
        steps = places - cuts[batch][owner]
        fitted = look_up(users)
        is_newcomer = (np.diff(fitted.history.indptr) == 0)[owner]
        is_hidden = is_newcomer & (steps < -random.integers(SHOWN + 1, size=len(users))[owner])
        is_news = (steps < 0) & ~is_hidden & (likes.split[places] == Split.VALIDATION)
        shown, is_coming = places[is_news], (steps >= 0) & (steps < AHEAD)
        news = History.of(owner[is_news], likes.item[shown], Action.VIEW, 1.0, likes.time[shown])
        shape, items = (len(users), len(catalogue)), likes.item[places]
        weights = np.where(is_newcomer, 1, DISCOUNT)[is_coming] ** steps[is_coming]
        liked = sparse.csr_array((weights, (owner[is_coming], items[is_coming])), shape, np.float32)
        hidden = sparse.csr_array((np.ones(is_hidden.sum()), (owner[is_hidden], items[is_hidden])), shape)
        profiles = shown_profiles([sample.profiles[it] for it in users], fitted, random)
        context = UserContext.at_moment(learned, fitted, profiles, news, Moment.of(catalogue))
        yield Moments(context, not_met(context, judged.items).without(hidden), liked, (0.0, judged.log_cold_count))
