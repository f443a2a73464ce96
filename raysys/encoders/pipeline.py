"""What a model's sentence-transformers files put around its transformer: a prompt, a length, pooling and layers."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from raysys.encoders.hub import Pretrained, fetch
from raysys.errors import InputError

MODULES = "modules.json"
POOLING = "1_Pooling"
# Each mode's flag in the older files, in the order in which sentence-transformers joins the modes.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# The transformer's options as they stand for a model that reads plain text into states.
PLAIN_OPTIONS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
# Those that are followed, and those that leave the vectors of a plain `encode` as they are.
FREE_OPTIONS = {"max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length"}


class Dense(nn.Module):
    def __init__(self, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
        super().__init__()
        inputs, outputs = config["in_features"], config["out_features"]
        self.linear = nn.Linear(inputs, outputs, bias=config.get("bias", True))
        self.activation = _activation(config.get("activation_function", "torch.nn.Tanh"))
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)
        self.load_state_dict({name.replace("activation_function.", "activation."): it for name, it in weights.items()})
        self.requires_grad_(False)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = vectors.to(self.linear.weight.dtype)  # DeepSpeed casts it to the precision of training
        outputs = self.activation(self.linear(vectors))
        return (outputs + self.residual(vectors) if self.residual else outputs).float()


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return normalize(vectors)


@dataclass(frozen=True)
class Pipeline:
    modes: list[str]  # of pooling, whose results are joined
    layers: list[nn.Module] = field(default_factory=lambda: [Normalize()])  # after the pooling
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    max_tokens: int | None = None
    width: int | None = None  # to which the vectors are cut


def pool(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """States [n, length, d] to [n, d], over the unbroken stretch of tokens that the mask [n, length] marks."""
    rows, places = torch.arange(len(states)), torch.arange(1, mask.shape[1] + 1, device=mask.device)
    match mode:
        case "cls":
            return states[rows, mask.argmax(1)]
        case "lasttoken":
            return states[rows, (mask * places).argmax(1)]
        case "max":
            return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    weights = mask * places if mode == "weightedmean" else mask
    total = weights.sum(1, keepdim=True)
    return (states * weights[..., None]).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


def read_pipeline(source: Pretrained, *, full: bool) -> Pipeline | None:
    """All of it, or only the pooling, to unit length. None if the model has no such files."""
    if full and (source.folder / MODULES).is_file():
        return _full_pipeline(source)
    if (source.folder / POOLING).is_dir():
        config = _read(source.folder / POOLING / "config.json")
        return Pipeline(_modes(config, [flag for flag in config if flag.startswith("pooling_mode_")]))
    return None


def default_prompt(folder: Path) -> str:
    config = _read(folder / "config_sentence_transformers.json")
    name = config.get("default_prompt_name")
    return (config["prompts"][name] or "") if name else ""


def _full_pipeline(source: Pretrained) -> Pipeline:
    modules = [(_kind(module["type"]), module["path"]) for module in _read(source.folder / MODULES)]
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0][1] not in ("", "."):
        raise _unsupported(f"the chain of modules {', '.join(kinds)}")
    options, pooling = _transformer_options(source.folder), _read(source.folder / modules[1][1] / "config.json")
    return Pipeline(
        modes=_modes(pooling, list(POOLING_FLAGS)),
        layers=[_layer(source, kind, path) for kind, path in modules[2:] if kind != "Dropout"],
        prompt=default_prompt(source.folder),
        pools_prompt=pooling.get("include_prompt", True),
        lower_case=options.get("do_lower_case", False),
        max_tokens=options.get("max_seq_length"),
        width=_read(source.folder / "config_sentence_transformers.json").get("truncate_dim"),
    )


def _kind(module_type: str) -> str:
    """The library's own classes have moved between its releases. Any other class keeps its whole name."""
    return module_type.rpartition(".")[2] if module_type.startswith("sentence_transformers.") else module_type


def _transformer_options(folder: Path) -> dict[str, Any]:
    """Early releases named this file after the architecture."""
    paths = [folder / "sentence_bert_config.json", *sorted(folder.glob("sentence_*_config.json"))]
    options: dict[str, Any] = next(filter(None, map(_read, paths)), {})
    for name, value in options.items():
        if value and name not in FREE_OPTIONS and value != PLAIN_OPTIONS.get(name):
            raise _unsupported("a chat template" if "message" in str(value) else f"the option {name}")
    return options


def _modes(config: dict[str, Any], flags: list[str]) -> list[str]:
    named = config.get("pooling_mode") or [POOLING_FLAGS.get(flag, flag) for flag in flags if config.get(flag)]
    modes = [named] if isinstance(named, str) else named or ["mean"]
    if unknown := set(modes) - set(POOLING_FLAGS.values()):
        raise InputError(f"pooling by {', '.join(sorted(unknown))} is not supported")
    return modes


def _layer(source: Pretrained, kind: str, path: str) -> nn.Module:
    config = _read(source.folder / path / "config.json")
    wires = {config.get(end) or "sentence_embedding" for end in ("module_input_name", "module_output_name")}
    if kind not in ("Dense", "Normalize") or wires != {"sentence_embedding"}:
        raise _unsupported(f"the module {kind} in {path}")
    if kind == "Normalize":
        return Normalize()
    name = f"{path}/model.safetensors"
    weights = fetch(source.name, source.revision, also=[name]).folder / name
    if not weights.is_file():
        raise InputError(f"its module {path} has no safetensors weights")
    return Dense(config, load_file(weights))


def _activation(name: str) -> nn.Module:
    """Looked up among torch's own, so that a model's files cannot name code to import."""
    found = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise _unsupported(f"the activation {name}")
    return found()


def _unsupported(part: str) -> InputError:
    return InputError(f"{part} is not supported; encoder.full_pipeline=false reads the model with its pooling alone")


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}
