"""What every listed signal and retriever must do. A new one is tested here without being named."""

import numpy as np
import pytest
import torch

from raysys.errors import InputError
from raysys.recommend.candidates import Candidates
from raysys.recommend.retrievers import RETRIEVERS
from raysys.recommend.signals import SIGNALS, compute

every_signal = pytest.mark.parametrize("name", [signal.name for signal in SIGNALS])
ALL_RETRIEVERS = {name: retriever for own in RETRIEVERS.values() for name, retriever in own.items()}


def values(name, recommender, users, rows=None):
    shape = (len(users), len(recommender.catalogue)) if rows is None else rows.shape
    return compute([name], recommender.learned, users, Candidates(torch.ones(shape, dtype=torch.bool), rows))[0]


@every_signal
def test_a_signal_is_a_finite_float_that_says_something(name, recommender, users):
    found = values(name, recommender, users)
    assert found.dtype == torch.float32 and found.isfinite().all()
    assert found.min() < found.max()


@every_signal
@pytest.mark.parametrize("count", [1, 40])
def test_a_pairs_signal_depends_on_no_other_user_or_candidate(name, count, recommender, users):
    of_all = values(name, recommender, users)
    rows = torch.randint(len(recommender.catalogue), (len(users), count), generator=torch.Generator().manual_seed(0))
    rows[::2, 0] = len(recommender.catalogue) - 1
    for user in range(len(users)):
        alone = values(name, recommender, users.take(np.array([user])), rows[[user]])
        torch.testing.assert_close(alone[0], of_all[user, rows[user]], atol=1e-4, rtol=1e-4)


def test_no_two_signals_share_a_name_and_an_unknown_one_is_named(recommender, users):
    assert len({signal.name for signal in SIGNALS}) == len(SIGNALS)
    with pytest.raises(InputError, match="fitted with the signal 'astrology'"):
        values("astrology", recommender, users)


@pytest.mark.parametrize("name", ALL_RETRIEVERS)
def test_a_retriever_filters_before_it_takes_the_best(name, recommender, users):
    items = len(recommender.catalogue)
    allowed = torch.rand(len(users), items, generator=torch.Generator().manual_seed(0)) < 0.3
    few = ALL_RETRIEVERS[name](recommender.learned, users, allowed, 5)
    everything = ALL_RETRIEVERS[name](recommender.learned, users, torch.ones_like(allowed), items)
    assert few.listed.any() and allowed.gather(1, few.rows)[few.listed].all()
    expected = everything.scores.masked_fill(~allowed.gather(1, everything.rows), -torch.inf).topk(5).values
    torch.testing.assert_close(few.scores, expected)
