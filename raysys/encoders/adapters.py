"""LoRA adapters on a Hugging Face model."""

from typing import Any

from torch import Tensor, nn

from raysys.config import LoraSettings
from raysys.errors import InputError

# PEFT refuses these families' `out_proj`, and Mamba multiplies by `dt_proj`'s weight without calling the layer.
STATE_SPACE_FAMILIES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")
STATE_SPACE_UNADAPTED = ("out_proj", "dt_proj")


def blocks_of(model: Any) -> tuple[str, nn.ModuleList]:
    """The transformer blocks, and their name within the model."""
    depth = getattr(model.config, "num_hidden_layers", None)
    for name, module in model.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return name, module
    raise InputError(f"LoRA needs a list of layers, and {type(model).__name__} has none; train it without adapters")


def add_adapters(model: Any, lora: LoraSettings) -> None:
    """Adapt every linear layer of the top `lora.layers` blocks. Only the adapters are left trainable."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    prefix, blocks = blocks_of(model)
    depth = len(blocks)
    unadapted = STATE_SPACE_UNADAPTED if model.config.model_type in STATE_SPACE_FAMILIES else ()
    targets = {
        f"{prefix}.{index}.{name}": module
        for index in range(max(0, depth - (lora.layers or depth)), depth)
        for name, module in blocks[index].named_modules()
        if isinstance(module, nn.Linear | Conv1D) and not name.endswith(unadapted)
    }
    config = LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=list(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
    )
    inject_adapter_in_model(config, model)


def load_adapters(model: Any, lora: LoraSettings, weights: dict[str, Tensor]) -> None:
    """Merge trained adapters into the model's weights, so that inference pays nothing for them."""
    from peft.tuners.lora import LoraLayer

    add_adapters(model, lora)
    if weights.keys() != {name for name, parameter in model.named_parameters() if parameter.requires_grad}:
        raise InputError(
            f"the saved adapters do not fit the pretrained {type(model).__name__}; has its folder changed?"
        )
    model.load_state_dict(weights, strict=False)
    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
