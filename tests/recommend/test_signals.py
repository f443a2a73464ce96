"""What every listed signal and retriever must do. A new one is tested here without being named."""

import numpy as np
import pytest
import torch

from raysys.config.verbs import ListOptions
from raysys.data.history import History, UsersEvents
from raysys.data.instants import DAY
from raysys.errors import InputError
from raysys.index.ranked import Ranked
from raysys.recommend.allowed import Allowed, not_met
from raysys.recommend.candidates import Candidates
from raysys.recommend.context import UserContext
from raysys.recommend.retrievers import RETRIEVERS, unhidden
from raysys.recommend.signals import SIGNALS, compute
from tests.recommend.conftest import START, USERS, in_time, retrieving, traffic

every_signal = pytest.mark.parametrize("name", [signal.name for signal in SIGNALS])
ALL_RETRIEVERS = {name: retriever for name, (retriever, _) in RETRIEVERS.items()}


def values(name, recommender, users, rows=None):
    shape = (len(users), len(recommender.catalogue)) if rows is None else rows.shape
    return compute([name], recommender.learned, users, Candidates(torch.ones(shape, dtype=torch.bool), rows))[0]


@every_signal
def test_a_signal_is_a_finite_float_that_says_something(name, recommender, users):
    found = values(name, recommender, users)
    assert found.dtype == torch.float32 and found.isfinite().all()
    assert found.min() < found.max()


@every_signal
@pytest.mark.parametrize(("count", "is_large"), [(1, False), (40, False), (40, True)])
def test_a_pairs_signal_depends_on_no_other_user_or_candidate(name, count, is_large, recommender, users):
    of_all, recommender = values(name, recommender, users), retrieving(recommender) if is_large else recommender
    rows = torch.randint(len(recommender.catalogue), (len(users), count), generator=torch.Generator().manual_seed(0))
    rows[::2, 0] = len(recommender.catalogue) - 1
    for user in range(len(users)):
        alone = values(name, recommender, users.take(np.array([user])), rows[[user]])
        torch.testing.assert_close(alone[0], of_all[user, rows[user]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_changing_the_events_after_a_moment_changes_no_signal_for_that_moment(stored, seed):
    at, found = START + 20 * DAY, []
    for future in range(3):
        recommender = in_time(stored)
        ids = recommender.catalogue.ids
        later = traffic(ids, [seed, future], (20.001, 30), 2000 * future)
        events = History.joined([later, traffic(ids, seed, (0, 20))])
        recommender.catalogue.observe(events)
        fitted, news = stored.shard.look_up(list(USERS)), UsersEvents(events).of(list(USERS))
        users = UserContext.of(recommender.learned, fitted, list(USERS.values()), news, at)
        found.append({signal.name: values(signal.name, recommender, users) for signal in SIGNALS})
        found[-1]["repeats"] = recommender.rank(
            users, ListOptions(60, repeats="allow"), recommender.catalogue.available
        ).scores
    torch.testing.assert_close(found[1], found[0])
    torch.testing.assert_close(found[2], found[0])
    now = UserContext.of(recommender.learned, fitted, list(USERS.values()), news)
    assert not values("trend", recommender, now).allclose(found[0]["trend"])


def test_no_two_signals_share_a_name_and_an_unknown_one_is_named(recommender, users):
    assert len({signal.name for signal in SIGNALS}) == len(SIGNALS)
    with pytest.raises(InputError, match="fitted with the signal 'astrology'"):
        values("astrology", recommender, users)


@pytest.mark.parametrize("name", ALL_RETRIEVERS)
def test_a_retriever_filters_before_it_takes_the_best(name, recommender, users):
    items = len(recommender.catalogue)
    allowed = not_met(users, torch.rand(items, generator=torch.Generator().manual_seed(0)) < 0.5)
    allowed.admitted[-2:] = True
    found = ALL_RETRIEVERS[name](recommender.learned, users, allowed, 5)
    few = Ranked(*(column[:, 0] for column in unhidden([found], allowed, 5)))
    anything = Allowed(torch.ones(items, dtype=torch.bool), 0 * users.history)
    everything = ALL_RETRIEVERS[name](recommender.learned, users, anything, items)
    everything = everything.padded(max(5, everything.rows.shape[1]))
    assert allowed.admitted[found.rows[found.listed]].all()
    assert few.listed.any() and allowed.of(few.rows)[few.listed].all()
    expected = everything.scores.masked_fill(~allowed.of(everything.rows), -torch.inf).topk(5).values
    torch.testing.assert_close(few.scores, expected)
