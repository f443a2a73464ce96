"""Text to one vector, by a causal LLM or a sentence encoder."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from raysys.config import EncoderSettings
from raysys.errors import InputError
from raysys.hardware import loading_dtype
from raysys.model.adapters import blocks_of
from raysys.model.batches import Tokens, in_batches
from raysys.model.hub import load_pretrained
from raysys.model.prompt import Prompt
from raysys.model.unpadded import SAMPLES, Bert, Llama, Unpadded

CHARACTERS_PER_TOKEN = 32  # a generous bound that spares the tokenizer text which would be cut anyway


def pool(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """States [n, length, d] and a right-padded mask [n, length] to [n, d]."""
    match mode:
        case "cls":
            return states[:, 0]
        case "lasttoken":
            return states[torch.arange(len(states)), mask.sum(1) - 1]
        case "max":
            return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
        case _:
            return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class Encoder(nn.Module):
    """A pretrained model and its way of reading an item. `forward` takes what `tokenize` gives."""

    width: int
    unpadded: Unpadded | None = None

    def __init__(self, tokenizer: Any, model: Any, settings: EncoderSettings) -> None:
        super().__init__()
        self.tokenizer, self.model, self.max_tokens = tokenizer, model, settings.max_tokens

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def for_inference(self, device: torch.device, *, int8: bool) -> "Encoder":
        """As fast as the device allows. On a CPU, a text's features do not depend on the others in its batch."""
        if device.type == "cuda":
            self.to(device)
        elif unpadded := self._unpadded():
            self.unpadded = unpadded
            if int8:
                unpadded.quantise(self.tokenize(SAMPLES))
        return self.eval()

    def _unpadded(self) -> Unpadded | None:
        raise NotImplementedError

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass."""
        for block in blocks_of(self.model)[1]:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def tokenize(self, texts: list[str]) -> list[Tokens]:
        return self._tokenize([text[: self.max_tokens * CHARACTERS_PER_TOKEN] for text in texts]) if texts else []

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        raise NotImplementedError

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


class SentenceEncoder(Encoder):
    """Reads the bare text, and pools as the model's sentence-transformers files say (the mean if it has none)."""

    def __init__(self, tokenizer: Any, model: Any, settings: EncoderSettings) -> None:
        super().__init__(tokenizer, model, settings)
        self.modes = _pooling_modes(Path(model.name_or_path))
        self.width = self.model.config.hidden_size * len(self.modes)
        self.max_tokens = min(self.max_tokens, self.tokenizer.model_max_length)

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        encoded = self.tokenizer(texts, truncation=True, max_length=self.max_tokens, split_special_tokens=True)
        return encoded["input_ids"]

    def forward(self, tokens: list[Tokens]) -> Tensor:
        if self.unpadded:
            return torch.cat(
                [self._pooled(run, torch.ones(run.shape[:2], dtype=torch.long)) for run in self.unpadded(tokens)]
            )
        length, filler = max(map(len, tokens)), self.tokenizer.pad_token_id or 0
        ids = torch.tensor([row + [filler] * (length - len(row)) for row in tokens], device=self.device)
        mask = (torch.arange(length) < torch.tensor([len(row) for row in tokens])[:, None]).long().to(self.device)
        return self._pooled(self.model(input_ids=ids, attention_mask=mask).last_hidden_state.float(), mask)

    def _unpadded(self) -> Unpadded | None:
        return Bert(self.model) if self.model.config.model_type in Bert.FAMILIES else None

    def _pooled(self, states: Tensor, mask: Tensor) -> Tensor:
        return nn.functional.normalize(torch.cat([pool(states, mask, mode) for mode in self.modes], 1))


class CausalEncoder(Encoder):
    """Eq. 7: the last token's state after the prompt, and optionally the mean state of the item's own words."""

    def __init__(self, tokenizer: Any, model: Any, settings: EncoderSettings) -> None:
        super().__init__(tokenizer, model, settings)
        self.prompt = Prompt(self.tokenizer, self.max_tokens)
        room = self.model.config.max_position_embeddings - len(self.prompt.opening) - len(self.prompt.closing)
        self.prompt.max_tokens = min(self.max_tokens, room)
        self.with_mean = settings.mean_of_text
        self.width = self.model.config.hidden_size * (1 + self.with_mean)

    def _tokenize(self, texts: list[str]) -> list[Tokens]:
        return self.prompt.continuations(texts)

    def _unpadded(self) -> Unpadded | None:
        config = self.model.config
        is_plain = config.model_type in Llama.FAMILIES and not getattr(config, "sliding_window", None)
        return Llama(self.model, self.prompt.opening) if is_plain else None

    def forward(self, tokens: list[Tokens]) -> Tensor:
        if self.unpadded:
            parts = ((run[:, -1], run[:, : -len(self.prompt.closing)]) for run in self.unpadded(tokens))
            features = torch.cat([torch.cat([last, own.sum(1) / max(1, own.shape[1])], 1) for last, own in parts])
            return features[:, : self.width]
        ids, positions, visible, spans = (part.to(self.device) for part in self.prompt.pack(tokens))
        dtype = self.model.get_input_embeddings().weight.dtype
        mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
        output = self.model(input_ids=ids, position_ids=positions, attention_mask=mask, use_cache=False)
        states = output.last_hidden_state.float()
        row, first, end = spans.T
        last = states[row, end - 1]
        if not self.with_mean:
            return last
        stop = end - len(self.prompt.closing)
        running = states.cumsum(1)
        mean = (running[row, stop - 1] - running[row, first - 1]) / (stop - first).clamp(min=1)[:, None]
        return torch.cat([last, mean], 1)


def _pooling_modes(folder: Path) -> list[str]:
    path = folder / "1_Pooling" / "config.json"
    config = json.loads(path.read_text()) if path.is_file() else {}
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on]
    named = config.get("pooling_mode") or flags or ["mean"]
    modes = [
        mode.removesuffix("_tokens").removesuffix("_token") for mode in ([named] if isinstance(named, str) else named)
    ]
    if unknown := set(modes) - {"cls", "mean", "max", "lasttoken"}:
        raise InputError(f"{path}: pooling by {', '.join(sorted(unknown))} is not supported")
    return modes


def load_encoder(settings: EncoderSettings, dtype: torch.dtype = torch.float32) -> Encoder:
    """The pretrained model in evaluation mode, frozen and without adapters."""
    tokenizer, model = load_pretrained(settings.model, settings.revision, dtype)
    family, pools = model.config.model_type, Path(model.name_or_path, "1_Pooling").is_dir()
    causal = family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and family not in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return (CausalEncoder if causal and not pools else SentenceEncoder)(tokenizer, model, settings).eval()


def frozen_encoder(settings: EncoderSettings, device: torch.device) -> Encoder:
    """The pretrained model, ready for inference."""
    return load_encoder(settings, loading_dtype(device)).for_inference(device, int8=settings.int8)
