import torch
from torch.nn.functional import normalize

from raysys.items import description


def test_a_common_word_tells_apart_what_the_encoders_read_alike(monkeypatch):
    monkeypatch.setattr(description, "TERMS", 2)
    anchors = [f"game{number} {'Wii' if number % 2 else 'Xbox'}" for number in range(20)]
    describer = description.Describer(anchors, description.commonest_terms(anchors))
    alike = normalize(torch.ones(4, 8))
    described = describer(["kart Wii", "tennis WII", "kart Xbox", ""], alike, alike)
    products = described[0] @ described.T
    assert products[1] > products[2]
    assert products[2] == products[3]
    assert (described.norm(dim=1) <= 1).all()
