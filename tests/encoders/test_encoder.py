import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer

from raysys.config import EncoderSettings, LoraSettings, RerankSettings
from raysys.encoders.adapters import add_adapters, load_adapters
from raysys.encoders.checked import Batching
from raysys.encoders.cross_encoder import CrossEncoder
from raysys.encoders.encoder import load_encoder
from raysys.encoders.prompt import CLOSING, OPENING, Prompt
from raysys.errors import InputError
from raysys.platform.rows import under
from tests.tiny import save_tiny_model

TEXTS = ["tent", "Compact sleeping bag", "Vintage guitar , drum kit , piano stool", "easel"] * 8


def states(folder, text):
    tokens = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")["input_ids"]
    return AutoModel.from_pretrained(folder)(input_ids=tokens).last_hidden_state[0].detach()


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2"])
def test_packed_prompts_give_the_states_of_separate_ones(tiny, family):
    encoder = load_encoder(EncoderSettings(model=tiny[family])).for_training()
    assert encoder.batching is Batching.PACKED
    for text, features in list(zip(TEXTS, encoder.encode(TEXTS), strict=True))[-4:]:
        alone = states(tiny[family], f"{OPENING} {text}{CLOSING}")
        own = alone[len(encoder.prompt.opening) : -len(encoder.prompt.closing)]
        torch.testing.assert_close(features, torch.cat([alone[-1], own.mean(0)]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("max_tokens", [5, 500])
def test_long_text_is_cut_inside_the_prompt(tiny, max_tokens):
    """The second case is cut by the model's 96 positions."""
    encoder = load_encoder(
        EncoderSettings(model=tiny["gpt2"], max_tokens=max_tokens, mean_of_text=False)
    ).for_training()
    kept = min(max_tokens, 96 - len(encoder.prompt.opening) - len(encoder.prompt.closing))
    expected = states(tiny["gpt2"], f"{OPENING}{' tent' * kept}{CLOSING}")[-1]
    torch.testing.assert_close(encoder.encode(["tent " * 100_000])[0], expected, atol=1e-4, rtol=1e-4)


@given(st.lists(st.integers(1, 150), min_size=1, max_size=20))
def test_an_item_sees_only_the_opening_and_itself(tiny, lengths):
    prompt = Prompt(AutoTokenizer.from_pretrained(tiny["llama"]), 128)
    items = [[100 + item] * length for item, length in enumerate(lengths)]
    packed = prompt.pack(items)
    for tokens, (row, _, end) in zip(items, packed.spans, strict=True):
        seen = packed.visible[row, 0, end - 1]
        assert packed.tokens[row, seen].tolist() == prompt.opening + tokens
        assert packed.positions[row, seen].tolist() == list(range(len(prompt.opening) + len(tokens)))


@pytest.mark.parametrize(
    ("family", "pooling", "pool"),
    [
        ("bert", None, lambda states: states.mean(0)),
        ("bert", "cls_token", lambda states: states[0]),
        ("bert", "max_tokens", lambda states: states.amax(0)),
        ("qwen3", "lasttoken", lambda states: states[-1]),
    ],
)
def test_sentence_encoders_use_their_own_pooling(tmp_path, family, pooling, pool):
    folder = save_tiny_model(family, tmp_path, pooling)
    found = load_encoder(EncoderSettings(model=folder)).for_training().encode(TEXTS[:3])
    expected = torch.nn.functional.normalize(torch.stack([pool(states(folder, text)) for text in TEXTS[:3]]))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("family", ["bert", "llama", "gpt2"])
def test_merging_adapters_keeps_their_effect(tiny, family):
    encoder = load_encoder(EncoderSettings(model=tiny[family]))
    before = encoder.encode(TEXTS)
    add_adapters(encoder.model, LoraSettings(rank=2, layers=1))
    trained = {name: parameter for name, parameter in encoder.named_parameters() if parameter.requires_grad}
    assert trained and all(".1." in name and "lora" in name for name in trained)
    for parameter in trained.values():
        parameter.data.normal_(std=0.1)
    adapted = encoder.encode(TEXTS)
    encoder = load_encoder(EncoderSettings(model=tiny[family]))
    load_adapters(encoder.model, LoraSettings(rank=2, layers=1), under("model.", trained))
    assert not any("lora" in name for name in encoder.state_dict())
    assert (adapted - before).abs().max() > 0.01
    torch.testing.assert_close(encoder.encode(TEXTS), adapted, atol=1e-4, rtol=1e-3)


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match="safetensors"):
        load_encoder(EncoderSettings(model=str(tmp_path)))


def test_a_model_without_a_trained_head_is_no_cross_encoder(tiny):
    with pytest.raises(InputError, match="no cross-encoder"):
        CrossEncoder(RerankSettings(model=tiny["bert"]))
