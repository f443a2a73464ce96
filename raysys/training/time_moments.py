"""Users of a log that has times, before each window of a replay of its end."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from raysys.data.history import History
from raysys.evaluation.replay import Window
from raysys.platform.ranges import slices
from raysys.recommend.allowed import not_met
from raysys.recommend.fitting import Moments
from raysys.recommend.learned import Learned
from raysys.recommend.recommender import users_a_batch
from raysys.training.moments import shown_profiles
from raysys.users.fitted import FittedUsers

LEAST_NEW = 0.15  # of a window's users
SHOWN = 5  # likes of a user who stands in for a new one, at most


def time_moments(
    learned: Learned, windows: Iterable[Window], profiles: list[str], random: np.random.Generator
) -> Iterator[Moments]:
    """What the users like again is among what they liked, and not among what is allowed."""
    catalogue = learned.catalogue
    for window in windows:
        window, hidden = _with_newcomers(window, random)
        own = [profiles[user] for user in window.users]
        users = window.context(learned, shown_profiles(own, window.fitted, random))
        allowed = not_met(users, window.available).without(hidden)
        liked = allowed.among(window.liked) + window.liked * (users.likes > 0)
        for batch in slices(len(users), users_a_batch(len(catalogue))):
            yield Moments(users.take(batch), allowed.take(batch), liked[batch])


def _with_newcomers(window: Window, random: np.random.Generator) -> tuple[Window, sparse.csr_array]:
    """Where few users are new, some others pass for new, with only their last likes. Also the pairs that this hides."""
    history, vectors, embeddings, events = window.fitted
    lacking = LEAST_NEW - (np.diff(history.indptr) == 0).mean()
    passes = random.random(len(window.users)) < lacking
    both = History.joined([events, window.news])
    theirs = both.where(passes[both.user])
    news = History.joined(
        [window.news.where(~passes[window.news.user]), theirs.latest(int(random.integers(SHOWN + 1)))]
    )
    kept = (~passes)[:, None].astype(np.float32)
    history = sparse.csr_array(history * kept)
    history.eliminate_zeros()
    fitted = FittedUsers(history, vectors * kept, embeddings * kept, events.where(~passes[events.user]))
    hidden = sparse.csr_array((np.ones(len(theirs.user)), (theirs.user, theirs.item)), window.liked.shape)
    return window._replace(fitted=fitted, news=news), hidden
