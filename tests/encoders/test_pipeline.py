"""A sentence-transformers model gives the vectors that sentence-transformers gives."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Dropout, Normalize, Pooling, Transformer
from torch.nn.functional import normalize

from raysys.config import EncoderSettings, Settings, load_settings, parse_values
from raysys.encoders.encoder import frozen_encoder, load_encoder
from raysys.errors import InputError
from raysys.model.folder import read_manifest
from raysys.recommend.reranker import Reranker

CPU = torch.device("cpu")
TEXTS = ["tent", "Compact sleeping bag", "easel", "Vintage guitar , drum kit , piano stool " * 3]
PROMPT = {"prompts": {"item": "An item : "}, "default_prompt_name": "item"}
RELEASED = Path(__file__).parents[1] / "released" / "40172c4" / "model"


def save(source, folder, pooling=None, layers=(), **options):
    modules = [Transformer(source), Pooling(32, **pooling or {}), *layers]
    SentenceTransformer(modules=modules, device="cpu", **options).save(str(folder), create_model_card=False)
    return str(folder)


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_as_its_library(folder, prefix=None):
    expected = SentenceTransformer(folder, device="cpu").encode(TEXTS, prompt=prefix, convert_to_tensor=True)
    settings = EncoderSettings(model=folder, **{} if prefix is None else {"prefix": prefix})
    torch.testing.assert_close(frozen_encoder(settings, CPU).encode(TEXTS), expected, atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(load_encoder(settings).for_training().encode(TEXTS), expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("family", ["bert", "qwen3"])
@pytest.mark.parametrize(
    "parts",
    [
        lambda: {"layers": [Dense(32, 12), Normalize()]},
        lambda: {"layers": [Normalize(), Dense(32, 40, False, None), Dropout(), Dense(40, 8, use_residual=True)]},
        lambda: {"layers": [Normalize()], "truncate_dim": 8},
        lambda: {"layers": [Normalize()], **PROMPT},
        lambda: {"pooling": {"pooling_mode": Pooling.POOLING_MODES, "include_prompt": False}, **PROMPT},
    ],
    ids=["dense", "several layers", "truncated", "default prompt", "prompt left out of every pooling"],
)
def test_modules_and_prompts_are_applied(tiny, tmp_path, family, parts):
    assert_as_its_library(save(tiny[family], tmp_path, **parts()))


@pytest.mark.parametrize("options", [{"max_seq_length": 6}, {"do_lower_case": True}], ids=str)
def test_the_files_of_early_releases_are_followed(tiny, tmp_path, options):
    folder = save(tiny["bert"], tmp_path, layers=[Normalize()])
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps(options))
    flags = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
    (tmp_path / "1_Pooling" / "config.json").write_text(json.dumps(flags))
    assert_as_its_library(folder)


@pytest.mark.parametrize("prefix", ["potential users : ", ""])
def test_a_prefix_takes_the_place_of_the_default_prompt(tiny, tmp_path, prefix):
    assert_as_its_library(save(tiny["bert"], tmp_path, **PROMPT), prefix)


def test_a_prefix_stands_inside_a_causal_models_prompt_and_leaves_room_for_text(tiny):
    plain, prefixed = (load_encoder(EncoderSettings(model=tiny["llama"], prefix=it)) for it in (None, "An item "))
    torch.testing.assert_close(prefixed.encode(["tent"]), plain.encode(["An item tent"]))
    with pytest.raises(InputError, match="no room for text"):
        load_encoder(EncoderSettings(model=tiny["llama"], prefix="An item has content ", max_tokens=4))


def test_profiles_take_the_prefix_only_with_the_model():
    e5 = load_settings(None, parse_values(["encoder.model=e5", 'encoder.prefix="query: "']))
    assert e5.profile_encoder.prefix == "query: "
    assert e5.with_values({"profiles.model": "other"}).profile_encoder.prefix is None
    assert e5.with_values({"profiles.prefix": ""}).profile_encoder.prefix == ""
    with pytest.raises(InputError, match="needs quotes"):
        load_settings(None, parse_values(["encoder.prefix=query: "]))


def test_a_cross_encoder_reads_its_default_prompt(tiny, tmp_path):
    CrossEncoder(tiny["cross-encoder"], device="cpu", **PROMPT).save(str(tmp_path), create_model_card=False)
    logits = CrossEncoder(str(tmp_path), device="cpu").predict([("guitar", text) for text in TEXTS])
    reranker = Reranker(Settings().with_values({"rerank.model": str(tmp_path)}), None, CPU)
    np.testing.assert_allclose(reranker.cross_encoder.score("guitar", TEXTS), logits[:, 1] - logits[:, 0], atol=1e-5)


def rename_dense(folder, name):
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*modules[:2], modules[2] | {"type": name}]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: (it / "2_Dense/model.safetensors").rename(it / "2_Dense/pytorch_model.bin"), "no safetensors"),
        (lambda it: edit(it / "2_Dense/config.json", activation_function="own.Tanh"), "activation own.Tanh"),
        (lambda it: edit(it / "2_Dense/config.json", module_input_name="token_embeddings"), "module Dense"),
        (lambda it: rename_dense(it, "own.Dense"), "module own.Dense"),
        (lambda it: rename_dense(it, "sentence_transformers.models.LSTM"), "module LSTM"),
        (lambda it: edit(it / "sentence_bert_config.json", modality_config={"message": {}}), "chat template"),
        (lambda it: edit(it / "sentence_bert_config.json", config_args={"is_decoder": True}), "option config_args"),
    ],
)
def test_what_cannot_be_followed_is_refused(tiny, tmp_path, change, cause):
    folder = save(tiny["bert"], tmp_path, layers=[Dense(32, 12)])
    change(tmp_path)
    with pytest.raises(InputError, match=cause):
        load_encoder(EncoderSettings(model=folder))


def test_a_model_of_format_2_keeps_reading_with_the_pooling_alone(tiny, tmp_path):
    folder = save(tiny["bert"], tmp_path / "encoder", {"pooling_mode": "cls"}, [Dense(32, 12)], **PROMPT)
    edit(tmp_path / "encoder" / "sentence_bert_config.json", max_seq_length=6)
    shutil.copy(RELEASED / "manifest.json", tmp_path)
    stored = read_manifest(tmp_path).settings
    bare = SentenceTransformer(modules=[Transformer(tiny["bert"]), Pooling(32, "cls")], device="cpu")
    # A warm start's settings come about in this way.
    settings = load_settings(stored, {"encoder.model": folder, "profiles.model": folder})
    for encoder in (settings.encoder, settings.profile_encoder):
        found = frozen_encoder(encoder, CPU).encode(TEXTS)
        torch.testing.assert_close(found, normalize(bare.encode(TEXTS, convert_to_tensor=True)), atol=2e-5, rtol=1e-4)
    assert not settings.rerank.full_pipeline
