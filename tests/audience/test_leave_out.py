import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from raysys.audience.leave_out import Origins
from raysys.audience.sampled import SampledVocabulary
from raysys.audience.vocabulary import FullVocabulary, Positives
from raysys.platform.group import Group


def started(seed):
    """Items, weighted likes [users, items] of which the first user has one alone, and the users' vectors."""
    torch.manual_seed(seed)
    items, likes = 3 * normalize(torch.randn(12, 32)), torch.zeros(9, 12)
    for user in range(9):
        likes[user, torch.randperm(12)[: 1 + user]] = torch.randint(1, 4, (1 + user,)).float()
    return items, likes, normalize(likes @ items)


def left_out(items, likes, users, vectors):
    item, user = likes.T.nonzero().T
    origins = Origins(items, (likes @ items).norm(dim=1))
    return item, user, origins.left_out(vectors, users, torch.arange(len(items)), (item, user, likes[user, item]))


@pytest.mark.parametrize("seed", range(5))
def test_a_like_is_scored_as_if_the_user_had_started_without_it(seed):
    items, likes, users = started(seed)
    vectors = torch.randn(12, 32)
    item, user, correct = left_out(items, likes, users, vectors)
    others = likes[user].index_put((torch.arange(len(item)), item), torch.zeros(()))
    remains, half_taken = others @ items, likes[user, item] * items[item].norm(dim=1) / 2
    expected = (remains * vectors[item]).sum(1) / remains.norm(dim=1).maximum(half_taken)
    np.testing.assert_allclose(correct((vectors[item] * users[user]).sum(1)), expected, atol=1e-4)


def test_both_softmaxes_take_the_corrected_logit_into_the_normaliser():
    items, likes, users = started(0)
    vectors, bias = torch.randn(12, 32), torch.randn(9)
    item, user, correct = left_out(items, likes, users, vectors)
    positives = Positives(item, user, torch.full((len(item),), 1 / len(item)), correct)
    logits = vectors @ users.T
    logits[item, user] = correct(logits[item, user])
    expected = -(logits + bias).log_softmax(1)[item, user].mean()
    full = FullVocabulary(users.clone(), bias.clone(), learn_bias=True)
    drawing_all = SampledVocabulary(users, bias, torch.ones(9), 5000, learn_bias=True)
    for vocabulary in (full, drawing_all):
        assert vocabulary.loss(vectors, positives, Group()).item() == pytest.approx(expected.item(), abs=1e-4)
