import pytest
import torch
from torch.nn.functional import normalize

from raysys.audience.sampled import SampledVocabulary
from raysys.audience.vocabulary import FullVocabulary, Positives
from raysys.config import Settings
from raysys.platform.group import Group


def problem(users):
    torch.manual_seed(0)
    positives = Positives(torch.arange(8).repeat(4), torch.randperm(users)[:32], torch.full((32,), 1 / 32))
    return 3 * normalize(torch.randn(8, 16)), normalize(torch.randn(users, 16)), torch.randn(users), positives


def loss_and_gradient(vocabulary, items, positives):
    items = items.clone().requires_grad_()
    (loss := vocabulary.loss(items, positives, Group())).backward()
    return loss.detach(), items.grad


@pytest.mark.parametrize(("users", "draws", "repeats", "tolerance"), [(50, 20_000, 1, 1e-5), (5000, 500, 200, 0.02)])
def test_it_estimates_the_full_softmax_under_a_skewed_proposal(users, draws, repeats, tolerance):
    items, vectors, bias, positives = problem(users)
    sampled = SampledVocabulary(vectors, bias, (bias / 2).exp(), draws, learn_bias=True)
    found = zip(*(loss_and_gradient(sampled, items, positives) for _ in range(repeats)), strict=True)
    expected = loss_and_gradient(FullVocabulary(vectors, bias, learn_bias=True), items, positives)
    for estimates, exact in zip(found, expected, strict=True):
        torch.testing.assert_close(torch.stack(estimates).mean(0), exact, atol=tolerance, rtol=0)


def test_a_step_learns_in_float16_and_touches_only_the_rows_that_it_drew():
    items, vectors, bias, positives = problem(5000)
    sampled = SampledVocabulary(vectors.half(), bias.clone(), torch.ones(5000), 100, learn_bias=True)
    loss_and_gradient(sampled, items, positives)
    sampled.update(2e-3)
    moved = ((sampled.vectors != vectors.half()).any(1) | (sampled.bias != bias)).nonzero()[:, 0]
    assert {*positives.users.tolist()} <= {*moved.tolist()} <= {*sampled.rows.tolist()}
    assert len(moved) <= 132
    assert (((sampled.vectors - vectors)[positives.users] * items[positives.items]).sum(1) > 0).all()


@pytest.mark.parametrize(
    ("users", "expected"),
    [(5000, (256, "float32", "full")), (10**6, (128, "float32", "sampled")), (10**7, (64, "float16", "sampled"))],
)
def test_size_chooses_what_was_left_open(users, expected):
    sized = Settings().with_values({"backbone.width": 32}).sized(users)
    assert (sized.vocabulary.width, sized.vocabulary.precision, sized.train.softmax) == expected
    assert sized.backbone.width == 32
