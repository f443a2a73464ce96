"""Finding a pretrained model, on the Hugging Face hub or in a folder, and loading it whole or not at all."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from raysys.errors import InputError, first_line
from raysys.platform.process import rare_collections

if TYPE_CHECKING:
    import torch

# Configuration, tokenizer and safetensors weights: never pickles, and never code.
FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
OTHER_FORMATS = ["onnx/*", "openvino/*", "original/*"]


class Pretrained(NamedTuple):
    name: str
    revision: str | None  # the commit; None for a folder
    folder: Path

    @property
    def weight_files(self) -> list[Path]:
        return list(self.folder.glob("model*.safetensors"))


class Loaded(NamedTuple):
    tokenizer: Any
    model: Any
    is_causal: bool


def fetch(name: str, revision: str | None = None, also: Sequence[str] = ()) -> Pretrained:
    """The model's files on this machine, downloaded if need be. `also` names files beyond the usual ones."""
    if Path(name).is_dir():
        found = Pretrained(str(Path(name).resolve()), None, Path(name).resolve())
    else:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        if revision:
            disable_progress_bars()  # only the first fetch, which finds the revision, has a download to show
        try:
            folder = Path(
                snapshot_download(
                    name, revision=revision, allow_patterns=[*FILES, *also], ignore_patterns=OTHER_FORMATS
                )
            )
        except Exception as error:
            raise InputError(
                f"cannot load the model '{name}': it is not a folder, and the hub says: {first_line(error)}"
            ) from None
        found = Pretrained(name, folder.name, folder)
    if not (found.folder / "config.json").is_file() or not found.weight_files:
        raise InputError(f"cannot load the model '{name}': it needs config.json and safetensors weights")
    return found


@contextmanager
def refusing(name: str, cause: str = "") -> Iterator[None]:
    """A model's files are input, and libraries meet odd ones with errors of every class."""
    try:
        yield
    except Exception as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"cannot load the model '{name}': {cause}{detail}") from error


@rare_collections()
def load_pretrained(source: Pretrained, dtype: torch.dtype, classifier: bool = False) -> Loaded:
    """The frozen model: the part of it that reads text, or all of it with its classification head."""
    import transformers
    from transformers.models.auto import modeling_auto as known

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(source.folder, trust_remote_code=False)
    family = config.model_type
    kind: Any = transformers.AutoModel
    if classifier:
        kind = transformers.AutoModelForSequenceClassification
    elif known.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES.get(family, "").endswith("EncoderModel"):
        kind, config.is_encoder_decoder = transformers.AutoModelForTextEncoding, False  # T5 without its decoder
    safely = {"use_safetensors": True, "trust_remote_code": False}
    # Weights of the wrong shape are then listed with the missing ones, and refused by name.
    whole, report = kind.from_pretrained(
        source.folder, config=config, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, **safely
    )
    unfilled = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}

    is_multimodal = not classifier and hasattr(whole, "language_model") and not hasattr(config, "hidden_size")
    model = whole.language_model if is_multimodal else whole
    if is_multimodal:
        unfilled = {name for name in unfilled if name.startswith("language_model.")}
    _check_weights(unfilled, whole, classifier)
    model.config.use_cache = False
    generates = is_multimodal or family in known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    is_causal = generates and family not in known.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return Loaded(_load_tokenizer(source.folder), model.requires_grad_(False), is_causal)


def positions_of(model: Any) -> int:
    """The most tokens that the model can read."""
    limit = getattr(model.config, "max_position_embeddings", None) or getattr(model.config, "max_seq_len", None)
    if not limit or limit < 0:
        return sys.maxsize
    # RoBERTa and its kin count positions from beyond the padding token's id.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return limit if padding is None else limit - padding - 1


def _check_weights(unfilled: set[str], model: Any, classifier: bool) -> None:
    """The library fills them at random, and differently in every process. Only a classifier uses the pooler."""
    if classifier and any(not name.startswith(f"{model.base_model_prefix}.") for name in unfilled):
        raise InputError("it is no cross-encoder, since it has no trained classification head")
    if used := sorted(name for name in unfilled if classifier or not name.startswith("pooler.")):
        raise InputError(
            f"its checkpoint lacks {len(used)} of the weights that {type(model).__name__} needs, such as {used[0]}; "
            "a model that needs code of its own is not supported"
        )


def _load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, truncation_side="right", trust_remote_code=False)
    # Without files, the library makes a tokenizer of little but special tokens, to which all words are unknown.
    names = {"tokenizer.json", *tokenizer.vocab_files_names.values()}
    if tokenizer.vocab_files_names and not any((folder / name).is_file() for name in names):
        raise InputError("it has no tokenizer files")
    return tokenizer
