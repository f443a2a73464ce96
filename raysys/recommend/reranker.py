"""Reordering a new user's best candidates by a cross-encoder, which reads their profile and likes with each."""

from typing import NamedTuple

import numpy as np
import torch

from raysys.config import Settings
from raysys.encoders.checked import CPU
from raysys.encoders.cross_encoder import adapted_cross_encoder
from raysys.encoders.verdict import Verdict
from raysys.platform.locations import Location
from raysys.platform.rows import load_tensors
from raysys.recommend.listing import Listing


class Calibration(NamedTuple):
    slope: float = 1.0  # Platt's: sigmoid(slope * logit + intercept) is the chance of a like
    intercept: float = 0.0
    weight: float = 0.0  # of the calibrated logit, beside the scorer's score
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
    def __init__(self, settings: Settings, path: Location | None, device: torch.device = CPU) -> None:
        """`path` has the adapters, verdict and calibration. Without it, this is the pretrained model as it is."""
        tensors = load_tensors(path) if path else {}
        verdict = Verdict.read(tensors, "rerank") if settings.encoder.int8 else Verdict(int8=False)
        self.cross_encoder = adapted_cross_encoder(settings.rerank, tensors, device).for_inference(verdict)
        self.calibration = Calibration()
        if "calibration" in tensors:
            slope, intercept, weight, pool = tensors["calibration"].tolist()
            self.calibration = Calibration(slope, intercept, weight, int(pool))

    def rerank(self, listing: Listing, page: slice) -> Listing:
        """A listing without a query, such as a known user's, is only cut to the `page`."""
        pool = listing.texts[: self.calibration.pool] if listing.query else []
        logits = self.cross_encoder.score(listing.query, pool)
        scores = self.calibration.adjust(np.array(listing.scores), logits)
        order = np.argsort(-scores, kind="stable")[page]
        return listing._replace(ids=[listing.ids[place] for place in order], scores=scores[order].tolist(), texts=[])
