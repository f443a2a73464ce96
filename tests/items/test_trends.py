import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from raysys.data.instants import DAY
from raysys.items import trends as module
from raysys.items.likes import NO_LIKES, Likes, Pace
from raysys.items.tally import HALF_LIVES
from raysys.items.trends import Trends

ITEMS, PACE, START = 6, Pace(window=4), 20_000 * DAY
EVENTS = st.lists(st.tuples(st.integers(0, 7), st.integers(0, ITEMS - 1), st.integers(0, 40)), max_size=80)
LIKED = sparse.csr_array(np.array([[1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0.5, 1], [0] * ITEMS], np.float32))


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "TAIL", 16)
        yield


def likes_of(events):
    """An event is a user, an item and a number of quarter days."""
    user, item, time = np.array(events, int).reshape(-1, 3).T
    return Likes.of(user.astype(np.uint64), item, START + time * DAY / 4, is_news=True)


def all_it_says(trends):
    peers = [trends.liked_by(trends.peers(LIKED, 3, 2), it, np.copy, ITEMS).toarray() for it in (1.0, np.inf)]
    items = trends.of_items(np.arange(ITEMS))
    counts = items.momentum(), items.experience(), items.news(), items.comebacks()
    first_times = np.nan_to_num(items.first_times()) / START
    return np.vstack([*counts, first_times, *peers])


def at_once(events):
    return Trends.of(likes_of(events), PACE)


@settings(max_examples=200)
@given(EVENTS, st.integers(1, 9), st.booleans())
def test_it_does_not_matter_how_the_likes_arrived_or_how_often(events, size, in_order):
    events, trends = sorted(events, key=lambda it: it[2]) if in_order else events, Trends.of(NO_LIKES, PACE)
    for start in range(0, len(events), size):
        trends = trends.plus(likes_of(events[max(0, start - 1) : start + size]))
    np.testing.assert_allclose(all_it_says(trends), all_it_says(at_once(events)), atol=1e-5)


@given(EVENTS, st.integers(0, 40), st.integers(0, 7))
def test_an_earlier_moment_and_an_erasure_leave_no_trace_of_those_likes(events, at, user):
    whole = at_once(events)
    earlier, others = [it for it in events if it[2] <= at], [it for it in events if it[0] != user]
    np.testing.assert_allclose(all_it_says(whole.until(START + at * DAY / 4)), all_it_says(at_once(earlier)), atol=1e-5)
    np.testing.assert_allclose(all_it_says(whole.without(np.uint64([user]))), all_it_says(at_once(others)), atol=1e-5)


@given(EVENTS.filter(len))
def test_momentum_is_each_days_first_likes_faded_by_the_likes_since(events):
    visits = {}
    for user, item, time in sorted(events, key=lambda it: it[2]):
        visits.setdefault((user, item, time // 4), time)
    expected = np.zeros((len(HALF_LIVES), ITEMS))
    for (_, item, _), time in visits.items():
        since = sum(other > time for other in visits.values())
        expected[:, item] += 0.5 ** (since / PACE.window / np.array(HALF_LIVES))
    np.testing.assert_allclose(all_it_says(at_once(events))[: len(HALF_LIVES)], expected)


@given(EVENTS, st.sets(st.integers(0, ITEMS - 1)), st.integers(1, 3))
def test_the_hottest_admitted_items_are_among_those_that_it_names(events, admitted, count):
    trends, admitted = at_once(events), np.array(sorted(admitted), int)
    named = trends.hottest(1.0, lambda numbers: np.isin(numbers, admitted), count)
    best = [np.sort(np.append(np.zeros(count), trends.of_items(it).momentum()[1]))[-count:] for it in (named, admitted)]
    assert set(named) <= set(admitted)
    np.testing.assert_allclose(*best)


def test_only_the_newest_likes_are_kept_and_the_same_ones_after_a_restart(monkeypatch):
    monkeypatch.setattr(module, "KEPT", 40)
    events, trends = [(it % 8, it % ITEMS, 4 * it) for it in range(150)], Trends.of(NO_LIKES, PACE)
    for count in range(1, len(events) + 1):
        trends = trends.plus(likes_of(events[count - 1 : count]))
        assert len(trends) == len(at_once(events[:count])) < 40 + 16
    np.testing.assert_allclose(all_it_says(trends), all_it_says(at_once(events)), atol=1e-5)


def test_short_lived_items_make_a_short_window():
    number = np.arange(64_000)
    lasting, news = (
        Pace.of(Likes.of(number.astype(np.uint64), item, START + 60.0 * number, is_news=False), len(number))
        for item in (number % 100, number // 21)
    )
    assert (lasting.window, news.window) == (400, 100)
    assert (lasting.seconds, news.seconds) == pytest.approx((400 * 60, 100 * 60), rel=1e-3)
