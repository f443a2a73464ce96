import torch

from raysys.recommend import next_likes


def test_the_sampled_normaliser_is_close_to_the_full_one(monkeypatch):
    torch.manual_seed(0)
    network, state, items = next_likes.NextLikes(5000, 1), torch.randn(4, next_likes.WIDTH), torch.randint(5000, (4, 3))
    proposal = torch.nn.functional.normalize(torch.rand(5000) + 0.2, p=1, dim=0)
    sampled = network.log_probabilities(state, items, proposal)
    monkeypatch.setattr(next_likes, "SOFTMAX_ITEMS", 5000)
    torch.testing.assert_close(sampled, network.log_probabilities(state, items, proposal), atol=0.06, rtol=0)
