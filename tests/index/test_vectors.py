import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from raysys.audience.merge import IncompleteError, Partial, merge
from raysys.index.quantised import QuantisedIndex
from raysys.index.vectors import VectorIndex
from raysys.platform.hardware import has_vnni
from raysys.platform.ranges import share

scans = pytest.mark.skipif(not has_vnni(torch.device("cpu")), reason="the int8 scan is used only with VNNI")


def partials(queries, vectors, bias, k, shards):
    for rows in (share(len(vectors), index, shards) for index in range(shards)):
        hits = VectorIndex(vectors[rows.start : rows.stop], bias[rows.start : rows.stop]).search(queries, k)
        yield Partial(rows, hits.rows.numpy() + rows.start, hits.logits.numpy(), hits.log_sum.numpy())


@given(st.integers(1, 300), st.integers(1, 5), st.integers(1, 40))
def test_merged_shards_equal_a_softmax_over_all_users(users, shards, k):
    torch.manual_seed(users)
    queries, vectors, bias = torch.randn(3, 8), torch.randn(users, 8), torch.randn(users)
    found = merge(list(partials(queries, vectors, bias, k, shards))[::-1], users, k)
    expected = (queries.double() @ vectors.double().T + bias).softmax(1).topk(min(k, users))
    np.testing.assert_array_equal(found.ids, expected.indices)
    np.testing.assert_allclose(found.probabilities, expected.values, rtol=1e-4)


@pytest.mark.parametrize("answered", [[0, 1], [1, 2], [0, 2], [0, 0, 1, 2], []])
def test_merge_refuses_missing_or_repeated_shards(answered):
    answers = list(partials(torch.randn(1, 4), torch.randn(9, 4), torch.zeros(9), 2, 3))
    with pytest.raises(IncompleteError):
        merge([answers[index] for index in answered], 9, 2)


def clustered(users, width):
    torch.manual_seed(0)
    centres = torch.randn(30, width)
    return normalize(centres[torch.randint(30, (users,))] + torch.randn(users, width)), torch.randn(users) / 2


@pytest.mark.parametrize(("queries", "k", "width"), [(1, 20, 64), (70, 20, 50), (5, 1, 64), (3, 100, 128)])
@scans
def test_the_scan_alone_finds_the_exact_lists(monkeypatch, queries, k, width):
    vectors, bias = clustered(70_001, width)
    items = 12 * normalize(vectors[-queries:] + 0.1 * torch.randn(queries, width))
    expected = VectorIndex(vectors, bias).search(items, k)
    monkeypatch.delattr(VectorIndex, "exact_search")
    found = QuantisedIndex(vectors, bias).search(items, k)
    assert torch.equal(found.rows, expected.rows)
    torch.testing.assert_close(found.logits, expected.logits)
    assert (found.log_sum - expected.log_sum).abs().max() < 0.01


@pytest.mark.parametrize("case", ["huge queries", "zero query", "an outlier", "huge bias", "near ties", "offset"])
@scans
def test_awkward_vectors_still_give_exact_lists(case):
    vectors, bias = clustered(40_000, 32)
    items = 12 * vectors[:4].clone()
    if case == "huge queries":
        items[1:3] *= 100
    elif case == "zero query":
        items[0] = 0
    elif case == "an outlier":
        vectors[7] *= 300
    elif case == "huge bias":
        bias[::2] -= 1000
    elif case == "near ties":
        vectors, bias = vectors[torch.randint(3, (40_000,))] + 1e-3 * torch.randn(40_000, 32), 0 * bias
    else:
        vectors += 5
    found, expected = QuantisedIndex(vectors, bias).search(items, 10), VectorIndex(vectors, bias).search(items, 10)
    torch.testing.assert_close(found.logits, expected.logits, rtol=1e-5, atol=1e-4)
    assert (found.log_sum - expected.log_sum).abs().max() < 0.02


@scans
def test_many_tied_users_are_settled_without_the_exact_search(monkeypatch):
    vectors, bias = clustered(70_001, 64)
    vectors[::200], bias[::200] = vectors[0].clone(), 3.0
    monkeypatch.delattr(VectorIndex, "exact_search")
    assert (QuantisedIndex(vectors, bias).search(12 * vectors[:1], 20).rows % 200 == 0).all()


@pytest.mark.parametrize("kind", [VectorIndex, pytest.param(QuantisedIndex, marks=scans)])
@pytest.mark.parametrize("share_allowed", [0.9, 0.05, 0.0001])
def test_a_filter_is_exact_however_few_rows_it_allows_and_leaves_the_normaliser(kind, share_allowed):
    vectors, bias = clustered(70_000, 32)
    queries, allowed = 12 * vectors[:3], torch.rand(3, 70_000) < share_allowed
    found, logits = kind(vectors, bias).search(queries, 20, allowed), queries @ vectors.T + bias
    expected = logits.masked_fill(~allowed, -torch.inf).topk(20)
    listed = expected.values.isfinite()
    torch.testing.assert_close(found.logits, expected.values)
    assert found.rows[listed].tolist() == expected.indices[listed].tolist()
    torch.testing.assert_close(found.log_sum, logits.logsumexp(1), atol=0.05, rtol=0)
