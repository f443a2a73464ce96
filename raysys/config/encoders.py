"""Settings of the pretrained models."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from raysys.config.section import Section

ITEM_ENCODER = "sentence-transformers/all-mpnet-base-v2"
PROFILE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SECOND_ENCODER = "intfloat/e5-base-v2"  # trained on other data than the first, so the two err apart
FOR_ENGLISH = {"auto": ITEM_ENCODER, "auto-small": PROFILE_ENCODER, "auto-second": SECOND_ENCODER}


def _quoted(prefix: Any) -> Any:
    """YAML reads a bare `query: ` as a mapping."""
    if isinstance(prefix, dict):
        raise ValueError("""a prefix with a colon needs quotes, as in --set 'encoder.prefix="query: "'""")
    return prefix


Prefix = Annotated[str | None, BeforeValidator(_quoted)]


class LoraSettings(Section):
    rank: int = Field(0, ge=0, description="LoRA rank; 0 keeps the encoder frozen.")
    alpha: int = Field(32, gt=0, description="LoRA scale, divided by the rank.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on the adapters' input.")
    layers: int | None = Field(None, ge=1, description="Adapt only this many top layers.")


class EncoderSettings(Section):
    model: str = Field(
        "auto",
        description="A sentence encoder or causal LLM: hub name or folder. Those named auto go by the language.",
    )
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    max_tokens: int = Field(128, ge=4, description="Tokens of item text that are read.")
    prefix: Prefix = Field(
        None, description='Put before each text, such as e5\'s "query: "; null is its default prompt.'
    )
    full_pipeline: bool = Field(
        True, description="Follow all of a model's sentence-transformers files; false takes only its pooling."
    )
    mean_of_text: bool = Field(True, description="Causal LLMs: add the text's mean state to the last token's.")
    int8: bool = Field(
        True,
        description="Infer in 8-bit integers on a CPU with AVX2 or VNNI, for each model that training finds fit.",
    )
    lora: LoraSettings = LoraSettings()

    def without_adapters(self) -> EncoderSettings:
        return self.model_copy(update={"lora": LoraSettings()})


class ProfileSettings(Section):
    model: str | None = Field(
        None,
        description="Reads profiles, and items too; MiniLM beside the default encoder, and otherwise `encoder.model`.",
    )
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    prefix: Prefix = Field(None, description="As `encoder.prefix`, which it follows if the two models are the same.")

    def beside(self, encoder: EncoderSettings) -> EncoderSettings:
        """A profile is encoded while its user waits, which takes the default item encoder too long."""
        model = self.model or (PROFILE_ENCODER if encoder.model == ITEM_ENCODER else encoder.model)
        revision = encoder.revision if model == encoder.model else self.revision
        prefix = encoder.prefix if model == encoder.model and self.prefix is None else self.prefix
        return encoder.without_adapters().model_copy(update={"model": model, "revision": revision, "prefix": prefix})


class RerankSettings(Section):
    enabled: bool = Field(False, description="Rerank each new user's best candidates with a cross-encoder.")
    model: str = Field("cross-encoder/ms-marco-MiniLM-L6-v2", description="The cross-encoder: hub name or folder.")
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    max_tokens: int = Field(64, ge=8, description="Tokens of a user and an item together.")
    full_pipeline: bool = Field(True, description="Put the model's default prompt, if it has one, before the user.")
    steps: int = Field(400, ge=0, description="Fine-tuning steps of 32 pairs; 0 keeps it as pretrained.")
    lora: LoraSettings = Field(
        LoraSettings(rank=16), description="Its adapters. It has the settings of `encoder.lora`."
    )
    pools: list[PositiveInt] = Field([10, 20, 40], min_length=1, description="Pool sizes that validation chooses from.")
    users: int = Field(1000, ge=1, description="Replayed users that calibrate it and choose the pool.")

    def depth(self, k: int) -> int:
        """How long a list must be before reranking, to give k after it."""
        return k + max(self.pools) if self.enabled else k
