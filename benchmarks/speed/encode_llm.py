"""SmolLM2 with trained adapters and the prompt, beside transformers with the adapters merged by PEFT."""

from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

import raysys
from benchmarks.speed.setting import Result, Setting, agreement, per_second
from raysys.config import EncoderSettings
from raysys.encoders.prompt import CLOSING, OPENING
from raysys.model.folder import ENCODER
from raysys.platform.rows import load_tensors, under

BATCH = 32


class PlainLlm:
    def __init__(self, settings: EncoderSettings) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(settings.model, revision=settings.revision)
        self.tokenizer.pad_token = self.tokenizer.eos_token
        base = AutoModel.from_pretrained(settings.model, revision=settings.revision, dtype=torch.float32)
        lora = LoraConfig(r=settings.lora.rank, lora_alpha=settings.lora.alpha, target_modules="all-linear")
        self.model: Any = get_peft_model(base, lora)

    def last_states(self, texts: list[str]) -> Tensor:
        tokens = self.tokenizer(
            [f"{OPENING} {text}{CLOSING}" for text in texts], padding=True, padding_side="right", return_tensors="pt"
        )
        states = self.model(**tokens, use_cache=False).last_hidden_state
        return states[torch.arange(len(texts)), tokens["attention_mask"].sum(1) - 1]

    @torch.inference_mode()
    def encode(self, texts: list[str]) -> np.ndarray:
        order = np.argsort([len(text) for text in texts])
        batches = ([texts[it] for it in order[start : start + BATCH]] for start in range(0, len(texts), BATCH))
        return torch.cat([self.last_states(batch) for batch in batches]).numpy()[order.argsort()]


def compare(setting: Setting) -> list[Result]:
    model, texts = raysys.load(setting.llm_model()), setting.titles(256)
    peer, ours = PlainLlm(model.settings.encoder), model.loaded.network.encoder
    adapters = under("encoder.model.", load_tensors(model.folder / ENCODER))
    assert not peer.model.base_model.model.load_state_dict(adapters, strict=False).unexpected_keys
    peer.model = peer.model.merge_and_unload().eval()
    exact = peer.encode(texts[:64])
    details = {"agreement": agreement(ours.encode(texts[:64]).numpy()[:, : exact.shape[1]], exact, 0.95)}
    return [Result("encode_llm", per_second(ours.encode, texts), per_second(peer.encode, texts), "titles/s", details)]
