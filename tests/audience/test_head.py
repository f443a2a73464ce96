import torch

from raysys.audience.head import Head
from raysys.config import HeadSettings


def test_a_new_text_stays_near_its_topic_in_a_catalogue_with_fewer_texts_than_features():
    torch.manual_seed(0)
    topics = torch.randn(4, 128)
    catalogue, new = (topics.repeat(10, 1) + 0.7 * torch.randn(40, 128) for _ in range(2))
    head = Head(128, 128, HeadSettings(length=1)).eval()
    head.calibrate(catalogue, keep_geometry=True)
    assert (head(new) * head(catalogue)).sum(1).mean() > 0.2
