import pytest
import torch

from raysys.platform.dropout import dropout


@pytest.mark.parametrize("chance", [0.3, 0.5])
def test_every_place_is_dropped_as_often_and_keeps_its_mean(chance):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(20_001, 8), chance, training=True)
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full((8,), chance), atol=0.015, rtol=0)
    torch.testing.assert_close(dropped.mean(0), torch.ones(8), atol=0.03, rtol=0)
    assert torch.equal(dropout(dropped, chance, training=False), dropped)
