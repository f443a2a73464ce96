"""A pretrained model that reads a query together with an item's text, and scores their fit."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raysys.config import RerankSettings
from raysys.encoders.adapters import load_adapters
from raysys.encoders.batches import Tokens, in_batches
from raysys.encoders.checked import CPU, PROBES, SAMPLES, Batching, CheckedModel
from raysys.encoders.hub import fetch, load_pretrained, positions_of, refusing
from raysys.encoders.pipeline import default_prompt
from raysys.encoders.unpadded import Bert
from raysys.platform.hardware import loading_dtype
from raysys.platform.rows import Tensors, under

STAND_IN = ("-", "-")
JUDGED_QUERIES = 4


class CrossEncoder(CheckedModel):
    def __init__(
        self, settings: RerankSettings, dtype: torch.dtype = torch.float32, device: torch.device = CPU
    ) -> None:
        source = fetch(settings.model, settings.revision)
        with refusing(settings.model):
            tokenizer, model, _ = load_pretrained(source, dtype, classifier=True)
            prompt = default_prompt(source.folder) if settings.full_pipeline else ""
        super().__init__(tokenizer, model)
        self.prompt, self.max_tokens = prompt, min(settings.max_tokens, positions_of(model))
        self.eval().to(device)
        with refusing(settings.model, "it does not score pairs of texts: "), torch.no_grad():
            self([STAND_IN])

    def forward(self, pairs: list[tuple[str, str]], most: int = 0) -> Tensor:
        """Relevance logits [pairs] of (query, item text) pairs.

        Under ZeRO-3 all workers must call the model equally often, so single pairs are filled up to `most`.
        """
        if self.batching is not Batching.SINGLE:
            return self._together(pairs)
        filled = pairs + [STAND_IN] * (most - len(pairs))
        return torch.cat([self._together([pair]) for pair in filled])[: len(pairs)]

    def score(self, query: str, texts: list[str]) -> np.ndarray:
        """One user's pairs are batched only with each other, so the result does not depend on other users."""
        scores, pairs = np.zeros(len(texts)), [(query, text) for text in texts]
        tokens = self._tokenize(pairs) if pairs else {"input_ids": []}

        def logits(batch: list[int]) -> Tensor:
            if not self.unpadded:
                return self([pairs[it] for it in batch])
            return self._of_tokens({name: [rows[it] for it in batch] for name, rows in tokens.items()})

        for batch, found in in_batches(logits, tokens["input_ids"], self.device, padded=not self.unpadded):
            scores[batch] = found.cpu().numpy()
        return scores

    def _tokenize(self, pairs: list[tuple[str, str]], *, padding: bool = False) -> Any:
        queries, texts = ([text[:2000] for text in side] for side in zip(*pairs, strict=True))
        options = {"truncation": True, "max_length": self.max_tokens, "split_special_tokens": True}
        return self.tokenizer([self.prompt + query for query in queries], texts, padding=padding, **options)

    def _together(self, pairs: list[tuple[str, str]]) -> Tensor:
        return self._of_tokens(self._tokenize(pairs, padding=self.batching is Batching.PADDED))

    def _of_tokens(self, tokens: dict[str, list[Tokens]]) -> Tensor:
        if self.unpadded:
            firsts = torch.cat([run[:, :1] for run in self.unpadded(tokens["input_ids"], tokens.get("token_type_ids"))])
            return _relevance(self.model.classifier(self.model.bert.pooler(firsts)))
        inputs = {name: torch.tensor(rows, device=self.device) for name, rows in tokens.items()}
        return _relevance(self.model(**inputs).logits)

    def _new_unpadded(self) -> Bert | None:
        return Bert(self.model.bert) if self.model.config.model_type == "bert" else None

    def _probe(self) -> Tensor:
        return self([(PROBES[-1], text) for text in PROBES])[:, None]

    def _sample_tokens(self) -> list[Tokens]:
        return self._tokenize(list(pairwise(SAMPLES)))["input_ids"]

    def _judged_outputs(self, texts: list[str]) -> Tensor:
        """A user's query is made of the texts of their likes, so some of the texts stand in for queries."""
        return torch.from_numpy(np.stack([self.score(query, texts) for query in texts[:JUDGED_QUERIES]], 1))


def adapted_cross_encoder(settings: RerankSettings, tensors: Tensors, device: torch.device) -> CrossEncoder:
    """With any adapters among a reranker's `tensors` merged in."""
    cross_encoder = CrossEncoder(settings, loading_dtype(device), device)
    if adapters := under("model.", tensors):
        load_adapters(cross_encoder.model, settings.lora, adapters)
    return cross_encoder


def _relevance(logits: Tensor) -> Tensor:
    return logits[:, 0].float() if logits.shape[1] == 1 else (logits[:, -1] - logits[:, 0]).float()
