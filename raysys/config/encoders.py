"""Settings of the pretrained models."""

from pydantic import Field, PositiveInt

from raysys.config.section import Section

ITEM_ENCODER = "sentence-transformers/all-mpnet-base-v2"
PROFILE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class LoraSettings(Section):
    rank: int = Field(0, ge=0, description="LoRA rank; 0 keeps the encoder frozen.")
    alpha: int = Field(32, gt=0, description="LoRA scale, divided by the rank.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on the adapters' input.")
    layers: int | None = Field(None, ge=1, description="Adapt only this many top layers.")


class EncoderSettings(Section):
    model: str = Field(ITEM_ENCODER, description="A sentence encoder or causal LLM: hub name or folder.")
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    max_tokens: int = Field(128, ge=4, description="Tokens of item text that are read.")
    mean_of_text: bool = Field(True, description="Causal LLMs: add the text's mean state to the last token's.")
    int8: bool = Field(
        True, description="Infer in 8-bit integers on a CPU with VNNI instructions; the reranker follows it."
    )
    lora: LoraSettings = LoraSettings()


class ProfileSettings(Section):
    model: str | None = Field(
        None, description="Reads free-text profiles; MiniLM beside the default encoder, and otherwise `encoder.model`."
    )
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")

    def beside(self, encoder: EncoderSettings) -> EncoderSettings:
        """A profile is encoded while its user waits, which takes the default item encoder too long."""
        model = self.model or (PROFILE_ENCODER if encoder.model == ITEM_ENCODER else encoder.model)
        revision = encoder.revision if model == encoder.model else self.revision
        return encoder.model_copy(update={"model": model, "revision": revision, "lora": LoraSettings()})


class RerankSettings(Section):
    enabled: bool = Field(False, description="Rerank each newcomer's best candidates with a cross-encoder.")
    model: str = Field("cross-encoder/ms-marco-MiniLM-L6-v2", description="The cross-encoder: hub name or folder.")
    revision: str | None = Field(None, description="Hub revision; the model folder records the commit.")
    max_tokens: int = Field(64, ge=8, description="Tokens of a user and an item together.")
    steps: int = Field(400, ge=0, description="Fine-tuning steps of 32 pairs; 0 keeps it as pretrained.")
    lora: LoraSettings = Field(
        LoraSettings(rank=16), description="Its adapters. It has the settings of `encoder.lora`."
    )
    pools: list[PositiveInt] = Field([10, 20, 40], min_length=1, description="Pool sizes that validation chooses from.")
    users: int = Field(1000, ge=1, description="Replayed users that calibrate it and choose the pool.")

    def depth(self, k: int) -> int:
        """How long a list must be before reranking, to give k after it."""
        return k + max(self.pools) if self.enabled else k
