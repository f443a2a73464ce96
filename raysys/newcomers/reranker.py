"""A cross-encoder that reads a newcomer's profile and likes together with each of their best candidates."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raysys.config import RerankSettings, Settings
from raysys.hardware import default_device, loading_dtype
from raysys.model.adapters import load_adapters
from raysys.model.batches import in_batches
from raysys.model.hub import load_pretrained
from raysys.model.unpadded import SAMPLES, Bert
from raysys.ranking.listing import Listing
from raysys.store.locations import Location
from raysys.store.rows import load_tensors, under


class CrossEncoder(nn.Module):
    unpadded: Bert | None = None

    def __init__(self, settings: RerankSettings, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.max_tokens = settings.max_tokens
        self.model: Any
        self.tokenizer, self.model = load_pretrained(settings.model, settings.revision, dtype, classifier=True)

    def for_inference(self, device: torch.device, *, int8: bool) -> None:
        self.eval().to(device)
        if device.type == "cpu" and self.model.config.model_type == "bert":
            self.unpadded = Bert(self.model.bert)
            if int8:
                self.unpadded.quantise(self._tokenize(list(pairwise(SAMPLES)))["input_ids"])

    def _tokenize(self, pairs: list[tuple[str, str]], *, padding: bool = False) -> Any:
        queries, texts = ([text[:2000] for text in side] for side in zip(*pairs, strict=True))
        options = {"truncation": True, "max_length": self.max_tokens, "split_special_tokens": True}
        return self.tokenizer(queries, texts, padding=padding, **options)

    def forward(self, pairs: list[tuple[str, str]], most: int = 0) -> Tensor:
        """Relevance logits [pairs] of (query, item text) pairs."""
        tokens, device = self._tokenize(pairs, padding=True), next(self.parameters()).device
        return _relevance(
            self.model(**{name: torch.tensor(rows, device=device) for name, rows in tokens.items()}).logits
        )

    def score(self, query: str, texts: list[str]) -> np.ndarray:
        """One user's pairs are batched only with each other, so the result does not depend on other users."""
        scores, pairs = np.zeros(len(texts)), [(query, text) for text in texts]
        tokens = self._tokenize(pairs) if pairs else {"input_ids": []}

        def logits(batch: list[int]) -> Tensor:
            if not self.unpadded:
                return self([pairs[it] for it in batch])
            sides = ([tokens[name][it] for it in batch] for name in ("input_ids", "token_type_ids") if name in tokens)
            firsts = torch.cat([run[:, :1] for run in self.unpadded(*sides)])
            return _relevance(self.model.classifier(self.model.bert.pooler(firsts)))

        device = next(self.parameters()).device
        for batch, found in in_batches(logits, tokens["input_ids"], device, padded=not self.unpadded):
            scores[batch] = found.cpu().numpy()
        return scores


def _relevance(logits: Tensor) -> Tensor:
    return logits[:, 0].float() if logits.shape[1] == 1 else (logits[:, -1] - logits[:, 0]).float()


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
    def __init__(self, settings: Settings, path: Location | None, device: torch.device | None = None) -> None:
        """`path` has the adapters and calibration. Without it, this is the pretrained model as it is."""
        tensors, device = load_tensors(path) if path else {}, device or default_device()
        self.cross_encoder = CrossEncoder(settings.rerank, loading_dtype(device))
        if adapters := under("model.", tensors):
            load_adapters(self.cross_encoder.model, settings.rerank.lora, adapters)
        self.cross_encoder.for_inference(device, int8=settings.encoder.int8)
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
