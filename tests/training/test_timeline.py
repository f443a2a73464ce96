import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from raysys.data.pairs import Pairs
from raysys.training.timeline import Timeline


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(any))
def test_a_replay_shows_the_likes_just_before_those_it_asks_for(lengths):
    user = np.repeat(np.arange(len(lengths)), lengths)
    order = np.concatenate([np.arange(length)[::-1] for length in lengths])
    pairs = Pairs(
        pd.RangeIndex(len(lengths)),
        np.arange(len(lengths)),
        user,
        100 * user + order,
        np.ones(len(user)),
        0 * user,
        1.0 * order,
    )
    timeline = Timeline(pairs, np.random.default_rng(0))
    for user, cut, shown, ahead in zip(*timeline.mixed(20), strict=True):
        now = 100 * user + cut
        assert timeline.items(shown[shown >= 0]).tolist() == [now - 1 - back for back in range((shown >= 0).sum())]
        assert (shown >= 0).sum() <= cut
        assert timeline.items(ahead[ahead >= 0]).tolist() == list(range(now, min(now + 10, 100 * user + lengths[user])))
