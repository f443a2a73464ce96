"""Real architectures with a few thousand random weights, so that tests need no download."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedTokenizerFast

from raysys.data.generated import STYLES, TOPICS
from raysys.encoders.prompt import CLOSING, OPENING

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
FAMILIES = {
    "bert": SHAPE | {"initializer_range": 0.1},
    "mpnet": SHAPE | {"initializer_range": 0.1},
    "roberta": SHAPE | {"initializer_range": 0.1},
    "qwen2": SHAPE | {"num_key_value_heads": 1, "initializer_range": 0.1},
    "llama": SHAPE | {"num_key_value_heads": 1, "initializer_range": 0.1},
    "qwen3": SHAPE | {"num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.1},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 96, "initializer_range": 0.1},
}
DECODER = FAMILIES["llama"]
STATE_SPACE = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 16}
VISION = SHAPE | {"image_size": 8, "patch_size": 4}
# Each of these trips up some fast path or assumption. They are saved only for the tests that ask for them.
UNUSUAL = {
    "lfm2": DECODER | {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": DECODER
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
    "granitemoehybrid": DECODER
    | STATE_SPACE
    | {"layer_types": ["mamba", "attention"], "num_local_experts": 0, "shared_intermediate_size": 48},
    "falcon_h1": DECODER | STATE_SPACE | {"mamba_d_ssm": 64},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 2, "initializer_range": 0.1},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "opt": SHAPE | {"ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False, "init_std": 0.1},
    "gemma3": {"text_config": DECODER | {"head_dim": 16}, "vision_config": VISION, "mm_tokens_per_image": 4},
    "mistral": DECODER | {"sliding_window": 40},  # longer than the probes, and shorter than a text
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2},
    "convbert": FAMILIES["bert"] | {"embedding_size": 32},  # its convolutions read the padding
    "albert": SHAPE | {"embedding_size": 16},
    "pegasus": {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
}


def save_tiny_model(family: str, folder: Path, pooling: str | None = None, classifier: bool = False, **shape) -> str:
    splitter = pre_tokenizers.Whitespace()
    words = {word for word, _ in splitter.pre_tokenize_str(" ".join([OPENING, CLOSING, *STYLES, *TOPICS.values()]))}
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", *sorted(words)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(0)
    shape, tokens = (FAMILIES | UNUSUAL)[family] | shape, {"vocab_size": len(vocabulary), "pad_token_id": 0}
    shape |= {"text_config": shape["text_config"] | tokens} if "text_config" in shape else tokens
    config = AutoConfig.for_model(family, **shape)
    model = (AutoModelForSequenceClassification if classifier else AutoModel).from_config(config)
    # In place of pretraining, the words of a topic get a direction in common.
    for products in TOPICS.values():
        rows = [vocabulary[word] for word in products.replace(",", "").split()]
        embeddings = model.get_input_embeddings().weight.data
        embeddings[rows] += 0.3 * torch.randn(embeddings.shape[1])
    model.save_pretrained(folder)
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return str(folder)
