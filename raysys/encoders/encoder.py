"""Text to one vector, by a causal LLM or a sentence encoder."""

from collections.abc import Callable
from functools import partial
from operator import eq
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from raysys.config import EncoderSettings
from raysys.encoders.adapters import blocks_of
from raysys.encoders.batches import Tokens, in_batches, pad_rows
from raysys.encoders.checked import CPU, PROBES, SAMPLES, Batching, CheckedModel
from raysys.encoders.hub import fetch, load_pretrained, positions_of, refusing
from raysys.encoders.pipeline import Pipeline, pool, read_pipeline
from raysys.encoders.prompt import ROW_TOKENS, Prompt
from raysys.encoders.unpadded import Bert, Llama, Unpadded
from raysys.encoders.verdict import Verdict
from raysys.errors import InputError
from raysys.platform.hardware import loading_dtype
from raysys.platform.ranges import slices

CHARACTERS_PER_TOKEN = 32  # a generous bound that spares the tokenizer text which would be cut anyway
SPECIAL_TOKENS = 4
COUNTED_AT_ONCE = 1024
WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")  # names for how far back attention reaches


class Encoder(CheckedModel):
    """A pretrained model and its way of reading an item. `forward` takes what `tokenize` gives."""

    width: int

    def __init__(self, tokenizer: Any, model: Any, max_tokens: int, prefix: str) -> None:
        super().__init__(tokenizer, model)
        self.max_tokens, self.prefix = max_tokens, prefix

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass."""
        for block in blocks_of(self.model)[1]:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def tokenize(self, texts: list[str]) -> list[Tokens]:
        most = self.max_tokens * CHARACTERS_PER_TOKEN
        return self._tokenize([self.prefix + text[:most] for text in texts]) if texts else []

    def count_cut(self, texts: list[str]) -> int:
        """The texts of which one more word would not be read. A token takes a byte at least."""
        long = [text for text in texts if len(f"{self.prefix}{text}".encode()) + SPECIAL_TOKENS > self.max_tokens]
        count = 0
        for some in slices(len(long), COUNTED_AT_ONCE):
            as_given, longer = self.tokenize(long[some]), self.tokenize([f"{text} a" for text in long[some]])
            count += sum(map(eq, as_given, longer, strict=True))
        return count

    def forward(self, tokens: list[Tokens]) -> Tensor:
        """Features [texts, width] in float32."""
        if self.batching is Batching.SINGLE:
            return torch.cat([self._together([row]) for row in tokens])
        return self._together(tokens)

    def encode(self, texts: list[str], advance: Callable[[list[str]], None] = lambda batch: None) -> Tensor:
        """Features [texts, width] in float32."""
        tokens = self.tokenize(texts)
        features = torch.empty(len(texts), self.width, device=self.device)
        batches = in_batches(
            lambda batch: self([tokens[it] for it in batch]), tokens, self.device, padded=not self.unpadded
        )
        for batch, found in batches:
            features[batch] = found
            advance([texts[index] for index in batch])
        return features

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        raise NotImplementedError

    def _together(self, tokens: list[Tokens]) -> Tensor:
        raise NotImplementedError

    def _padded_states(self, rows: list[Tokens]) -> tuple[Tensor, Tensor]:
        """States [rows, length, d], and the mask [rows, length] of those that are no padding."""
        ids, mask = (part.to(self.device) for part in pad_rows(rows, self.tokenizer.pad_token_id or 0))
        return self.model(input_ids=ids, attention_mask=mask).last_hidden_state.float(), mask

    def _probe(self) -> Tensor:
        return self(self.tokenize(PROBES))

    def _sample_tokens(self) -> list[Tokens]:
        return self.tokenize(SAMPLES)

    def _judged_outputs(self, texts: list[str]) -> Tensor:
        return self.encode(texts)


class SentenceEncoder(Encoder):
    """Reads the text as the model's sentence-transformers files say."""

    def __init__(self, tokenizer: Any, model: Any, settings: EncoderSettings, pipeline: Pipeline) -> None:
        max_tokens = min(settings.max_tokens, pipeline.max_tokens or tokenizer.model_max_length, positions_of(model))
        super().__init__(tokenizer, model, max_tokens, pipeline.prompt if settings.prefix is None else settings.prefix)
        self.pipeline, self.layers = pipeline, nn.Sequential(*pipeline.layers)
        self.unpooled = 0  # tokens at the start
        if self.prefix and not pipeline.pools_prompt:
            (alone,) = self.tokenize([""])
            self.unpooled = len(alone) - (alone[-1] in tokenizer.all_special_ids)

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        texts = [text.lower() for text in texts] if self.pipeline.lower_case else texts
        encoded = self.tokenizer(texts, truncation=True, max_length=self.max_tokens, split_special_tokens=True)
        # A tokenizer that adds no special token leaves nothing of an empty text.
        return [row or [self.tokenizer.pad_token_id or 0] for row in encoded["input_ids"]]

    def _together(self, tokens: list[Tokens]) -> Tensor:
        if self.unpadded:
            outputs = [(run, torch.ones(run.shape[:2], dtype=torch.long)) for run in self.unpadded(tokens)]
        else:
            outputs = [self._padded_states(tokens)]
        pooled = torch.cat([self._pooled(states, mask) for states, mask in outputs])
        return self.layers(pooled)[:, : self.pipeline.width]

    def _pooled(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.unpooled:
            first = (mask.sum(1, keepdim=True) - 1).clamp(max=self.unpooled)  # an empty text keeps its last token
            mask = mask * (torch.arange(mask.shape[1], device=mask.device) >= first)
        return torch.cat([pool(states, mask, mode) for mode in self.pipeline.modes], 1)

    def _new_unpadded(self) -> Unpadded | None:
        return Bert(self.model) if self.model.config.model_type in Bert.FAMILIES else None


class CausalEncoder(Encoder):
    """Eq. 7: the last token's state after the prompt, and optionally the mean state of the item's own words."""

    def __init__(self, tokenizer: Any, model: Any, settings: EncoderSettings) -> None:
        super().__init__(tokenizer, model, settings.max_tokens, settings.prefix or "")
        self.prompt, self.with_mean = Prompt(tokenizer, self.max_tokens), settings.mean_of_text
        room = positions_of(model) - len(self.prompt.opening) - len(self.prompt.closing)
        self.prompt.max_tokens = min(self.max_tokens, room)

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        return self.prompt.continuations(texts)

    def _together(self, tokens: list[Tokens]) -> Tensor:
        if self.unpadded:
            return torch.cat([self._of_run(run) for run in self.unpadded(tokens)])
        if self.batching is Batching.PACKED:
            return self._of_spans(*self._packed_states(tokens))
        opening = self.prompt.opening
        states, _ = self._padded_states([opening + row for row in tokens])
        spans = [(row, len(opening), len(opening) + len(own)) for row, own in enumerate(tokens)]
        return self._of_spans(states, torch.tensor(spans, device=self.device))

    def _packed_states(self, tokens: list[Tokens]) -> tuple[Tensor, Tensor]:
        """States [rows, length, d], and each item's span."""
        ids, positions, visible, spans = (part.to(self.device) for part in self.prompt.pack(tokens))
        dtype = self.model.get_input_embeddings().weight.dtype
        mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
        return self.model(input_ids=ids, position_ids=positions, attention_mask=mask).last_hidden_state.float(), spans

    def _of_run(self, states: Tensor) -> Tensor:
        """From the states [items, length, d] that follow the opening."""
        last, own = states[:, -1], states[:, : -len(self.prompt.closing)]
        return torch.cat([last, own.sum(1) / max(1, own.shape[1])], 1) if self.with_mean else last

    def _of_spans(self, states: Tensor, spans: Tensor) -> Tensor:
        """From states [rows, length, d], and each item's row, first token and end [items, 3]."""
        row, first, end = spans.T
        last = states[row, end - 1]
        if not self.with_mean:
            return last
        stop = end - len(self.prompt.closing)
        running = states.cumsum(1)
        mean = (running[row, stop - 1] - running[row, first - 1]) / (stop - first).clamp(min=1)[:, None]
        return torch.cat([last, mean], 1)

    def _stock_batchings(self) -> list[Batching]:
        return [Batching.PACKED, Batching.PADDED] if self._sees_whole_rows() else [Batching.PADDED]

    def _new_unpadded(self) -> Unpadded | None:
        config = self.model.config
        is_plain = config.model_type in Llama.FAMILIES and not getattr(config, "sliding_window", None)
        return Llama(self.model, self.prompt.opening) if is_plain else None

    def _sees_whole_rows(self) -> bool:
        """Our masks have no attention window. The probes are too short to reach one, so it is ruled out here."""
        longest = len(self.prompt.opening) + ROW_TOKENS + self.prompt.max_tokens + len(self.prompt.closing)
        windows = (getattr(self.model.config, name, None) for name in WINDOWS)
        return all(window >= longest for window in windows if isinstance(window, int) and window > 0)


def load_encoder(settings: EncoderSettings, dtype: torch.dtype = torch.float32, device: torch.device = CPU) -> Encoder:
    """The pretrained model in evaluation mode, frozen and without adapters. It reads one text at a time."""
    source = fetch(settings.model, settings.revision)
    with refusing(settings.model):
        pipeline = read_pipeline(source, full=settings.full_pipeline)
        tokenizer, model, is_causal = load_pretrained(source, dtype)
        encoder: Encoder
        if pipeline is None and is_causal:
            encoder = CausalEncoder(tokenizer, model, settings)
        else:
            encoder = SentenceEncoder(tokenizer, model, settings, pipeline or Pipeline(["mean"]))
        short, longer = encoder.tokenize(["item", "item for users"])
        if encoder.prefix and short == longer:
            raise InputError("its prefix leaves no room for text; shorten it, or raise encoder.max_tokens")
    encoder.eval().to(device)
    with refusing(settings.model, "it does not turn text into vectors: "), torch.no_grad():
        # Measured, since a model's last states need not be as wide as its `hidden_size`.
        encoder.width = encoder([short]).shape[1]
    return encoder


def frozen_encoder(settings: EncoderSettings, device: torch.device, verdict: Verdict | None = None) -> Encoder:
    """The pretrained model, ready for inference."""
    encoder = load_encoder(settings, loading_dtype(device), device)
    return encoder.for_inference(verdict if settings.int8 else Verdict(int8=False))
