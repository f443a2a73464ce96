"""The encoder and the head together: what DeepSpeed trains, and what serving loads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raysys.config import Settings
from raysys.hardware import loading_dtype
from raysys.model.adapters import load_adapters
from raysys.model.encoder import Encoder, SentenceEncoder, load_encoder
from raysys.model.head import Head
from raysys.store.locations import Location
from raysys.store.rows import load_tensors, under

PIECE = 16  # texts that are padded to one length in training


class Network(nn.Module):
    """Items to vectors. Without an encoder it takes features that were computed once."""

    def __init__(self, encoder: Encoder | None, head: Head) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def train(self, mode: bool = True) -> "Network":
        """The pretrained model's own dropout stays off."""
        super().train(False)
        for name, module in self.named_modules():
            module.training = mode and (not name.startswith("encoder") or "lora_dropout" in name)
        return self

    def forward(self, items: Tensor | list[str], most: int) -> Tensor:
        """Vectors [items, width] of at most `most` items.

        Under ZeRO-3 all workers must make the same calls, so their number follows from `most`, and an empty piece
        runs on a stand-in.
        """
        if isinstance(items, Tensor):
            return self.head(items)
        assert self.encoder is not None
        tokens = self.encoder.tokenize([*items, "-"])
        order = np.argsort([len(row) for row in tokens[:-1]], kind="stable")
        padded = isinstance(self.encoder, SentenceEncoder) and self.encoder.device.type == "cpu"
        pieces = np.array_split(order, -(-most // PIECE) if padded else 1)
        features = [self.encoder([tokens[index] for index in piece] or tokens[-1:])[: len(piece)] for piece in pieces]
        return self.head(torch.cat(features)[order.argsort()])


class Encoded(NamedTuple):
    features: np.ndarray  # [items, encoder's width]
    vectors: np.ndarray  # [items, vocabulary's width]


class TrainedNetwork:
    """A saved network, with its adapters merged."""

    def __init__(self, path: Location, settings: Settings, device: torch.device) -> None:
        self.encoder = load_encoder(settings.encoder, loading_dtype(device))
        self.head = Head(self.encoder.width, settings.vocabulary.width, settings.head).eval()
        weights = load_tensors(path)
        self.head.load_state_dict(under("head.", weights))
        if settings.encoder.lora.rank:
            load_adapters(self.encoder.model, settings.encoder.lora, under("encoder.model.", weights))
        self.encoder.for_inference(device, int8=settings.encoder.int8)
        self.head.to(device)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> Encoded:
        features = self.encoder.encode(texts)
        return Encoded(features.cpu().numpy(), self.head(features).cpu().numpy())
