import numpy as np
import torch
from torch.nn.functional import normalize, one_hot

from raysys.audience.merge import Audiences
from raysys.backbone.foldin import Ridge
from raysys.config import ColdSettings
from raysys.items.description import Read
from raysys.items.placement import PlacementStatistics, Placer, Trained, regress_on_text, simulate
from raysys.items.shape import FULL


def estimates_of(new, features, embeddings, likes):
    """Items are described by their features alone."""

    def describe(items):
        return items.features

    def read(rows):
        return Read([""] * len(rows), rows, rows)

    rows, trained, width = torch.arange(len(features)), Trained(likes, embeddings, None), embeddings.shape[1]
    from_text = regress_on_text(rows, read(features), describe, trained)
    statistics = PlacementStatistics(rows, None, None, from_text, None, Ridge(torch.zeros(width + 1, width)))
    placer = Placer(statistics, describe, read(features), trained, ColdSettings(), FULL)
    return placer.estimates(read(new), torch.zeros(len(new), width), torch.full((len(new),), -1))


def test_texts_are_alike_by_what_users_choose_by():
    """Each text has a colour, which the encoder makes more of, and a kind, which alone decides who likes it."""
    colour, kind = torch.arange(400) % 10, torch.arange(400) // 40
    features = normalize(torch.cat([1.2 * one_hot(colour), one_hot(kind)], 1))
    similar = estimates_of(features[:1], features, one_hot(kind).float(), torch.ones(400)).similar
    of_kind, of_colour = (similar.weights[it[similar.rows] == 0].sum() for it in (kind, colour))
    assert of_kind > of_colour
    assert (kind[similar.rows] == 0).sum() == 40


def test_a_sequel_of_hits_is_expected_to_be_a_hit():
    """There are far more series than a linear map of so few features can tell apart."""
    series = normalize(torch.randn(300, 32, generator=torch.Generator().manual_seed(0)))
    likes = torch.tensor([200] * 10 + [2] * 290).repeat(4)
    expected = estimates_of(series, series.repeat(4, 1), torch.zeros(1200, 4), likes).popularity.exp()
    assert expected[:10].min() > 2 * expected[10:].max()


def test_sampled_users_follow_the_distribution_and_the_text():
    probabilities = np.tile(np.float32([0.5, 0.3, 0.15, 0.05]), (3000, 1))
    audiences, texts = Audiences(None, probabilities, None, None), [str(item) for item in range(3000)]
    drawn = simulate(audiences, texts, ColdSettings(k=2, sampling="sample"))[1]
    np.testing.assert_allclose(np.bincount(drawn[:, 0]) / 3000, probabilities[0], atol=0.03)
    assert (drawn[:, 0] != drawn[:, 1]).all()
    assert (simulate(audiences, texts[::-1], ColdSettings(k=2, sampling="sample"))[1] == drawn[::-1]).all()
    assert (simulate(audiences, texts, ColdSettings(k=2))[1] == [0, 1]).all()
