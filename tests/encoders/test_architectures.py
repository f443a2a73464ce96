"""Whatever the architecture, a text gets the states that transformers gives it alone, or the model is refused."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from raysys.audience.head import Head
from raysys.audience.network import Network
from raysys.config import EncoderSettings, HeadSettings, LoraSettings, RerankSettings, Settings
from raysys.encoders.adapters import add_adapters, load_adapters
from raysys.encoders.cross_encoder import CrossEncoder
from raysys.encoders.encoder import frozen_encoder, load_encoder
from raysys.encoders.prompt import CLOSING, OPENING
from raysys.errors import InputError
from raysys.platform.rows import under
from raysys.recommend.reranker import Reranker
from tests.tiny import save_tiny_model

CPU = torch.device("cpu")
TEXTS = ["tent", "Compact sleeping bag", "easel", "Vintage guitar , drum kit , piano stool " * 5]
CAUSAL = ["lfm2", "qwen3_5_text", "granitemoehybrid", "falcon_h1", "bloom", "mamba", "opt", "gemma3", "mistral"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda family: save_tiny_model(family, tmp_path_factory.mktemp(family)))


@cache
@torch.no_grad()
def alone(folder, causal):
    """The features of TEXTS, from nothing but transformers."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    model = model.encoder if model.config.is_encoder_decoder else model
    first, closing = len(tokenizer.encode(OPENING)), len(tokenizer.tokenize(CLOSING))
    features = []
    for text in TEXTS:
        ids = tokenizer.encode(f"{OPENING} {text}{CLOSING}" if causal else text, return_tensors="pt")
        states = model(input_ids=ids, use_cache=False).last_hidden_state[0]
        features.append(torch.cat([states[-1], states[first:-closing].mean(0)]) if causal else states.mean(0))
    return torch.stack(features) if causal else normalize(torch.stack(features))


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def edit_weights(folder, edit):
    path = Path(folder, "model.safetensors")
    save_file(edit({name: tensor.clone() for name, tensor in load_file(path).items()}), path, {"format": "pt"})
    return folder


def without(part):
    return lambda weights: {name: tensor for name, tensor in weights.items() if part not in name}


@pytest.mark.parametrize("family", [*CAUSAL, "t5", "convbert"])
def test_a_batch_gives_each_text_the_features_that_it_has_alone(saved, family):
    encoder = frozen_encoder(EncoderSettings(model=saved(family)), CPU)
    assert_close(encoder.encode(TEXTS), alone(saved(family), family in CAUSAL))


@pytest.mark.parametrize("family", [*CAUSAL, "t5", "convbert"])
def test_adapters_train_on_those_features_and_merge_into_the_same(saved, family):
    settings, lora = EncoderSettings(model=saved(family)), LoraSettings(rank=2)
    encoder = load_encoder(settings).for_training()
    add_adapters(encoder.model, lora)
    network = Network(encoder, torch.nn.Identity()).train()
    inputs = torch.zeros(len(TEXTS), 0), len(TEXTS), TEXTS
    features = network(*inputs)
    assert_close(features, alone(saved(family), family in CAUSAL))

    features[:, 0].sum().backward()
    trained = {name: parameter for name, parameter in encoder.named_parameters() if parameter.requires_grad}
    assert [name for name, parameter in trained.items() if parameter.grad is None] == []
    for parameter in trained.values():
        parameter.data.normal_(std=0.03)
    merged = load_encoder(settings)
    load_adapters(merged.model, lora, under("model.", trained))
    assert_close(merged.for_inference(None).encode(TEXTS), network(*inputs))
    assert (merged.encode(TEXTS) - features).abs().max() > 0.01


@pytest.mark.parametrize(
    ("family", "batching"),
    [("llama", "PACKED"), ("gpt2", "PACKED"), ("gemma3", "PACKED"), ("lfm2", "PADDED"), ("bert", "PADDED")],
)
def test_rounding_in_bfloat16_neither_hides_a_leak_nor_passes_for_one(saved, family, batching):
    encoder = load_encoder(EncoderSettings(model=saved(family)), torch.bfloat16)
    before = {name: (type(it), it.dtype) for name, it in encoder.named_parameters()}
    assert encoder.for_training().batching.name == batching
    assert {name: (type(it), it.dtype) for name, it in encoder.named_parameters()} == before


def test_workers_with_unequal_shares_call_a_model_that_cannot_batch_equally_often(saved, tmp_path):
    encoder = load_encoder(EncoderSettings(model=saved("convbert"))).for_training()
    network = Network(encoder, Head(encoder.width, 4, HeadSettings()))
    cross_encoder = CrossEncoder(RerankSettings(model=save_tiny_model("convbert", tmp_path, classifier=True)))
    calls = []
    for model in (encoder.model, cross_encoder.for_training().model):
        model.register_forward_hook(lambda *_: calls.append(1))
    for count in (1, 3):
        calls.clear()
        vectors = network(torch.zeros(count, 0), 3, TEXTS[:count])
        assert len(vectors) == len(cross_encoder([("tent", "easel")] * count, 3)) == count
        assert len(calls) == 6


def test_a_variant_that_our_own_layers_would_misread_gets_the_stock_ones(tmp_path):
    folder = save_tiny_model("bert", tmp_path, is_decoder=True)
    assert_close(frozen_encoder(EncoderSettings(model=folder), CPU).encode(TEXTS), alone(folder, False))


@pytest.mark.parametrize(("family", "shape"), [("bert", {"is_decoder": True}), ("convbert", {}), ("gpt2", {})])
def test_a_cross_encoder_scores_each_pair_as_it_does_alone(tmp_path, family, shape):
    folder = save_tiny_model(family, tmp_path, classifier=True, num_labels=1, **shape)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left" if family == "gpt2" else "right")
    tokenizer.save_pretrained(folder)
    stock = AutoModelForSequenceClassification.from_pretrained(folder)
    expected = [stock(**tokenizer("guitar", text, return_tensors="pt")).logits.item() for text in TEXTS]
    settings = Settings().with_values({"rerank.model": folder})
    np.testing.assert_allclose(Reranker(settings, None, CPU).cross_encoder.score("guitar", TEXTS), expected, atol=1e-5)
    in_training = CrossEncoder(settings.rerank).for_training()
    np.testing.assert_allclose(in_training([("guitar", text) for text in TEXTS]), expected, atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_text_is_cut_to_the_positions_that_a_model_has(tmp_path, family):
    folder = save_tiny_model(family, tmp_path, max_position_embeddings=16)
    words = 15 if family == "bert" else 14
    cut, whole, shorter = frozen_encoder(EncoderSettings(model=folder), CPU).encode(
        ["tent " * count for count in (100, words, words - 1)]
    )
    assert_close(cut, whole)
    assert not torch.allclose(whole, shorter, atol=1e-4)


@pytest.mark.parametrize(
    "edit",
    [without("layer.1.intermediate"), lambda it: it | {"encoder.layer.1.intermediate.dense.bias": torch.zeros(5)}],
    ids=["missing", "misshapen"],
)
def test_weights_that_would_be_filled_at_random_are_refused(tmp_path, edit):
    folder = edit_weights(save_tiny_model("bert", tmp_path), edit)
    with pytest.raises(InputError, match=r"lacks \d of the weights .* encoder.layer.1.intermediate.dense.bias"):
        load_encoder(EncoderSettings(model=folder))


@pytest.mark.parametrize(("family", "unused"), [("bert", "pooler"), ("gemma3", "vision_tower")])
def test_weights_that_text_never_meets_may_be_missing(saved, tmp_path, family, unused):
    folder = edit_weights(save_tiny_model(family, tmp_path), without(unused))
    assert_close(load_encoder(EncoderSettings(model=folder)).encode(TEXTS), alone(saved(family), family in CAUSAL))


def test_a_cross_encoder_needs_its_pooler(tmp_path):
    folder = edit_weights(save_tiny_model("bert", tmp_path, classifier=True), without("pooler"))
    with pytest.raises(InputError, match=r"lacks 2 of the weights .* bert.pooler"):
        CrossEncoder(RerankSettings(model=folder))


def name_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the code of a model was run')")
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))


@pytest.mark.parametrize(
    ("family", "damage", "cause"),
    [
        ("pegasus", lambda folder: None, "does not turn text into vectors"),
        ("bert", lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no tokenizer files"),
        ("bert", lambda folder: (folder / "model.safetensors").write_bytes(b"half a download"), "header"),
        ("bert", name_own_code, "custom code"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_in_one_line(tmp_path, family, damage, cause):
    folder = save_tiny_model(family, tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=rf"\Acannot load the model '{folder}': .*{cause}.*\Z"):
        load_encoder(EncoderSettings(model=folder))


def test_lora_is_refused_for_a_model_whose_layers_share_their_weights(saved):
    with pytest.raises(InputError, match="LoRA needs a list of layers"):
        add_adapters(load_encoder(EncoderSettings(model=saved("albert"))).model, LoraSettings(rank=2))
