"""The default encoder beside sentence-transformers, and beside the same model on ONNX Runtime and OpenVINO."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.speed.machine import share_of_limits
from benchmarks.speed.setting import Result, Setting, agreement, per_second
from benchmarks.timing import milliseconds
from raysys.config import EncoderSettings
from raysys.config.encoders import ITEM_ENCODER
from raysys.encoders.encoder import frozen_encoder, load_encoder
from raysys.encoders.hub import fetch

BATCH = 32


class _Pooled(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


def exported(peer: Any, folder: str) -> dict[str, Callable[[list[str]], np.ndarray]]:
    """Batched and sorted as sentence-transformers does it."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then reports nothing
    import onnxruntime
    import openvino

    onnxruntime.disable_telemetry_events()
    example, path = (
        peer.tokenizer(["a tent", "a large blue tent"], padding=True, return_tensors="pt"),
        f"{folder}/model.onnx",
    )
    axes = {name: {0: "texts", 1: "tokens"} for name in ("ids", "mask")}
    inputs = example["input_ids"], example["attention_mask"]
    warnings.simplefilter("ignore")  # of tracing; `compare` checks the answers
    torch.onnx.export(
        _Pooled(peer[0].auto_model).eval(), inputs, path, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, compiled = onnxruntime.InferenceSession(path, options), openvino.Core().compile_model(path, "CPU")

    def encode(run: Callable[[dict[str, np.ndarray]], Any], texts: list[str]) -> np.ndarray:
        order, parts = np.argsort([-len(text) for text in texts]), []
        for start in range(0, len(texts), BATCH):
            tokens = peer.tokenizer(
                [texts[it] for it in order[start : start + BATCH]], padding=True, truncation=True, return_tensors="np"
            )
            parts.append(run({"ids": tokens["input_ids"], "mask": tokens["attention_mask"]})[0].copy())
        return np.concatenate(parts)[order.argsort()]

    return {"ONNX": partial(encode, partial(session.run, None)), "OpenVINO": partial(encode, compiled)}


def compare(setting: Setting) -> list[Result]:
    from sentence_transformers import SentenceTransformer

    settings, texts = EncoderSettings(model=ITEM_ENCODER), setting.titles(768)
    verdict = load_encoder(settings).judge_int8(texts)
    ours, folder = frozen_encoder(settings, torch.device("cpu"), verdict), str(fetch(settings.model).folder)
    peer, halved = (
        SentenceTransformer(folder, device="cpu", model_kwargs={"dtype": it}) for it in ("float32", "bfloat16")
    )
    peer.max_seq_length = halved.max_seq_length = settings.max_tokens
    rate, exact = per_second(ours.encode, texts), peer.encode(texts[:128])
    details: dict[str, Any] = {"agreement": agreement(ours.encode(texts[:128]).numpy(), exact, 0.99)}
    details["tokens a title"] = round(sum(map(len, ours.tokenize(texts))) / len(texts), 1)
    weights, each = sum(it.numel() for it in ours.model.encoder.parameters()), iter(texts)
    single, operations = milliseconds(lambda: ours.encode([next(each)]), 100), 2 * weights * details["tokens a title"]
    details["in bulk"] = share_of_limits(1000 / rate, 0, operations)
    details["one title"] = {"ms": round(single, 1)} | share_of_limits(single, weights, operations)
    result = Result("encode", rate, per_second(peer.encode, texts), "titles/s", details)
    with tempfile.TemporaryDirectory() as scratch:
        for name, encode in ({"bfloat16": halved.encode} | exported(peer, scratch)).items():
            agreement(encode(texts[:128]), exact, 0.99)
            details[name] = round(per_second(encode, texts))
    return [result]
