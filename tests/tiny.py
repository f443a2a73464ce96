"""Real architectures with a few thousand random weights, so that tests need no download."""

import json
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, PreTrainedTokenizerFast

from raysys.data.generated import STYLES, TOPICS
from raysys.model.prompt import CLOSING, OPENING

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


def save_tiny_model(family: str, folder: Path, pooling: str | None = None, classifier: bool = False, **shape) -> str:
    splitter = pre_tokenizers.Whitespace()
    words = {word for word, _ in splitter.pre_tokenize_str(" ".join([OPENING, CLOSING, *STYLES, *TOPICS.values()]))}
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", *sorted(words)])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=len(vocabulary), pad_token_id=0, **FAMILIES[family] | shape)
    model = (AutoModelForSequenceClassification if classifier else AutoModel).from_config(config)
    # In place of pretraining, the words of a topic get a direction in common.
    for products in TOPICS.values():
        rows = [vocabulary[word] for word in products.replace(",", "").split()]
        model.get_input_embeddings().weight.data[rows] += 0.3 * torch.randn(config.hidden_size)
    model.save_pretrained(folder)
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return str(folder)
