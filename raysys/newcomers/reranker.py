"""A cross-encoder that reads a newcomer's profile and likes together with each of their best candidates."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raysys.config import RerankSettings
from raysys.hardware import default_device, training_dtype
from raysys.model.adapters import cast_parameters, load_adapters
from raysys.model.hub import load_pretrained
from raysys.ranking.listing import Listing
from raysys.store.locations import Location
from raysys.store.rows import load_tensors, under

PAIRS_AT_ONCE = 64


class CrossEncoder(nn.Module):
    def __init__(self, settings: RerankSettings, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.max_tokens = settings.max_tokens
        self.model: Any
        self.tokenizer, self.model = load_pretrained(settings.model, settings.revision, dtype, classifier=True)

    def forward(self, pairs: list[tuple[str, str]], most: int = 0) -> Tensor:
        """Relevance logits [pairs] of (query, item text) pairs."""
        queries, texts = ([text[:2000] for text in side] for side in zip(*pairs, strict=True))
        tokens = self.tokenizer(
            queries, texts, padding=True, truncation=True, max_length=self.max_tokens, split_special_tokens=True
        )
        device = next(self.parameters()).device
        logits = self.model(**{name: torch.tensor(rows, device=device) for name, rows in tokens.items()}).logits.float()
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, -1] - logits[:, 0]

    @torch.no_grad()
    def score(self, query: str, texts: list[str]) -> np.ndarray:
        """One user's pairs are batched only with each other, so the result does not depend on other users."""
        batches = (texts[start : start + PAIRS_AT_ONCE] for start in range(0, len(texts), PAIRS_AT_ONCE))
        return np.concatenate([np.zeros(0), *(self([(query, text) for text in it]).cpu().numpy() for it in batches)])


class Calibration(NamedTuple):
    slope: float = 1.0  # Platt's: sigmoid(slope * logit + intercept) is the chance of a like
    intercept: float = 0.0
    weight: float = 0.0  # of the calibrated logit, beside the first blend's score
    pool: int = 0

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-(self.slope * logits + self.intercept)))

    def adjust(self, scores: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Add logits [..., pool] to the first scores [..., n], centred so that the rest stay comparable."""
        adjusted = scores.copy()
        if logits.shape[-1]:
            adjusted[..., : logits.shape[-1]] += self.weight * self.slope * (logits - logits.mean(-1, keepdims=True))
        return adjusted


class Reranker:
    def __init__(self, settings: RerankSettings, path: Location | None, device: torch.device | None = None) -> None:
        """`path` has the adapters and calibration. Without it, this is the pretrained model as it is."""
        tensors, device = load_tensors(path) if path else {}, device or default_device()
        self.cross_encoder = CrossEncoder(settings)
        if adapters := under("model.", tensors):
            load_adapters(self.cross_encoder.model, settings.lora, adapters)
        cast_parameters(self.cross_encoder.eval().to(device), training_dtype("auto", device))
        self.calibration = Calibration()
        if "calibration" in tensors:
            slope, intercept, weight, pool = tensors["calibration"].tolist()
            self.calibration = Calibration(slope, intercept, weight, int(pool))

    def rerank(self, listing: Listing, k: int) -> Listing:
        """A listing without a query, such as a known user's, is only cut to k."""
        logits = self.cross_encoder.score(
            listing.query, listing.texts[: self.calibration.pool] if listing.query else []
        )
        scores = self.calibration.adjust(np.array(listing.scores), logits)
        order = np.argsort(-scores, kind="stable")[:k]
        return listing._replace(ids=[listing.ids[place] for place in order], scores=scores[order].tolist(), texts=[])
