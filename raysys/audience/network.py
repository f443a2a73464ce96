"""The encoder and the head together: what DeepSpeed trains, and what serving loads."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raysys.audience.head import Head
from raysys.config import EncoderSettings, Settings
from raysys.encoders.adapters import load_adapters
from raysys.encoders.checked import Batching
from raysys.encoders.encoder import Encoder, frozen_encoder, load_encoder
from raysys.encoders.verdict import Verdict
from raysys.platform.hardware import loading_dtype
from raysys.platform.locations import Location
from raysys.platform.rows import Tensors, load_tensors, under

PIECE = 16  # texts that are padded to one length in training


class Network(nn.Module):
    """Items to vectors."""

    def __init__(self, encoder: Encoder | None, head: Head) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def train(self, mode: bool = True) -> Network:
        """The pretrained model's own dropout stays off."""
        super().train(False)
        for name, module in self.named_modules():
            module.training = mode and (not name.startswith("encoder") or "lora_dropout" in name)
        return self

    def forward(self, features: Tensor, most: int, texts: list[str] | None = None) -> Tensor:
        """Vectors [items, width] of at most `most` items, from `features` that were computed once.

        An encoder reads any `texts` anew. Its own features come first, and those of another beside it stay.
        """
        if texts is not None and self.encoder is not None:
            features = torch.cat([self._encode(texts, most), features[:, self.encoder.width :]], 1)
        return self.head(features)

    def _encode(self, items: list[str], most: int) -> Tensor:
        """Under ZeRO-3 all workers must make the same calls.

        So their number follows from `most`, and an empty piece runs on a stand-in.
        """
        assert self.encoder is not None
        tokens = self.encoder.tokenize([*items, "-"])
        order = np.argsort([len(row) for row in tokens[:-1]], kind="stable")
        pieces = np.array_split(order, _piece_count(self.encoder, most))
        features = [self.encoder([tokens[index] for index in piece] or tokens[-1:])[: len(piece)] for piece in pieces]
        return torch.cat(features)[torch.from_numpy(order.argsort())]


def _piece_count(encoder: Encoder, most: int) -> int:
    """Each piece is one call of the pretrained model."""
    if encoder.batching is Batching.SINGLE:
        return most
    return -(-most // PIECE) if encoder.batching is Batching.PADDED and encoder.device.type == "cpu" else 1


def adapted_encoder(settings: EncoderSettings, weights: Tensors, device: torch.device) -> Encoder:
    """With the adapters among a network's `weights` merged in."""
    encoder = load_encoder(settings, loading_dtype(device), device)
    if settings.lora.rank:
        load_adapters(encoder.model, settings.lora, under("encoder.model.", weights))
    return encoder


def trained_profile_encoder(path: Location, settings: Settings, device: torch.device) -> Encoder:
    """In the precision that the saved network at `path` records for it."""
    return frozen_encoder(settings.profile_encoder, device, Verdict.read(load_tensors(path), "profiles"))


class Encoded(NamedTuple):
    features: np.ndarray  # [items, width]: what the head reads
    vectors: np.ndarray  # [items, vocabulary's width]


class TrainedNetwork:
    """A saved network, with its adapters merged."""

    def __init__(self, path: Location, settings: Settings, device: torch.device, beside: Encoder | None = None) -> None:
        """To read texts, a head of both encoders needs that of profiles `beside` its own."""
        weights = load_tensors(path)
        verdict = Verdict.read(weights, "encoder") if settings.encoder.int8 else Verdict(int8=False)
        self.encoder = adapted_encoder(settings.encoder, weights, device).for_inference(verdict)
        self.encoders = [self.encoder] if beside is None else [self.encoder, beside]
        self.head = Head(len(weights["head.centre"]), settings.vocabulary.width, settings.head).eval()
        self.head.load_state_dict(under("head.", weights))
        self.head.to(device)

    @torch.no_grad()
    def __call__(self, texts: list[str]) -> Encoded:
        features = torch.cat([encoder.encode(texts) for encoder in self.encoders], 1)
        return Encoded(features.cpu().numpy(), self.head(features).cpu().numpy())
