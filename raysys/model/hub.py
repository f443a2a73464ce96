"""Finding a pretrained model, on the Hugging Face hub or in a folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from raysys.errors import InputError, first_line
from raysys.runtime import importing

if TYPE_CHECKING:
    import torch

# Configuration, tokenizer and safetensors weights: never pickles, and never code.
FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
OTHER_FORMATS = ["onnx/*", "openvino/*", "original/*"]


class Pretrained(NamedTuple):
    name: str
    revision: str | None  # the commit; None for a folder
    folder: Path


def fetch(name: str, revision: str | None = None) -> Pretrained:
    """The model's files on this machine, downloaded if need be."""
    if Path(name).is_dir():
        found = Pretrained(str(Path(name).resolve()), None, Path(name).resolve())
    else:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        if revision:
            disable_progress_bars()  # only the first fetch, which finds the revision, has a download to show
        try:
            folder = Path(
                snapshot_download(name, revision=revision, allow_patterns=FILES, ignore_patterns=OTHER_FORMATS)
            )
        except Exception as error:
            raise InputError(
                f"cannot load the model '{name}': it is not a folder, and the hub says: {first_line(error)}"
            ) from None
        found = Pretrained(name, folder.name, folder)
    if not (found.folder / "config.json").is_file() or not any(found.folder.glob("model*.safetensors")):
        raise InputError(f"cannot load the model '{name}': it needs config.json and safetensors weights")
    return found


@importing()
def load_pretrained(name: str, revision: str | None, dtype: "torch.dtype", classifier: bool = False) -> tuple[Any, Any]:
    """The tokenizer, and the frozen model: bare, or with its classification head."""
    folder = fetch(name, revision).folder
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModelForSequenceClassification if classifier else transformers.AutoModel
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, truncation_side="right")
        model, loaded = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the model '{name}': {first_line(error)}") from None
    if classifier and loaded["missing_keys"]:
        raise InputError(f"the model '{name}' is no cross-encoder: it has no trained classification head")
    return tokenizer, model.requires_grad_(False)
