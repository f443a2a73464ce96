import torch
from torch.nn.functional import normalize

from raysys.items import description


def read_alike(texts):
    alike = normalize(torch.ones(len(texts), 8))
    return description.Read(texts, alike, alike)


def test_a_common_word_tells_apart_what_the_encoders_read_alike(monkeypatch):
    monkeypatch.setattr(description, "TERMS", 2)
    anchors = [f"game{number} {'Wii' if number % 2 else 'Xbox'}" for number in range(20)]
    described = description.Describer(anchors)(read_alike(["kart Wii", "tennis WII", "kart Xbox", ""]))
    products = described[0] @ described.T
    assert products[1] > products[2]
    assert products[2] == products[3]
    assert (described.norm(dim=1) <= 1).all()
